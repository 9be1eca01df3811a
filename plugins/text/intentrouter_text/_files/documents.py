"""JSON, JSON Lines, TOML and YAML, with the layouts that Rasa and others give them."""

import io
import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

import yaml  # type: ignore[import-untyped]

from .. import _checks
from .._marks import Span, write_marks
from .rows import (
    NAMES_WANTED,
    Labelled,
    find_intent,
    find_name,
    find_parts,
    labelled,
    listed,
)

_GROUPS = ("example", "utterance", "pattern", "text", "sentence", "phrase")
_RASA_EXTRAS = {"synonym", "regex", "lookup"}
_RASA_MARK = re.compile(
    r"\[([^\[\]]+)\](?:\(([^():]+):[^()]*\)|(\{[^{}]*\})|\[(\{[^{}]*\})[^\[\]]*\])"
)


def read_json_lines(content: str) -> Iterator[Labelled]:
    for number, line in enumerate(io.StringIO(content, newline=None), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line, object_pairs_hook=_without_repeats)
        except json.JSONDecodeError as error:
            raise ValueError(
                f"Line {number} is not JSON ({error.msg}). Put one object on each line."
            ) from None
        yield from _from_row(f"Line {number}", row)


def read_json(content: str) -> Iterator[Labelled]:
    return _from_document(json.loads(content, object_pairs_hook=_without_repeats))


def read_toml(content: str) -> Iterator[Labelled]:
    return _from_document(tomllib.loads(content))


def read_yaml(content: str) -> Iterator[Labelled]:
    try:
        document = yaml.load(content, _YamlLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"It is not valid YAML: {' '.join(str(error).split())[:300]}") from None
    return _from_document(document)


class _YamlLoader(yaml.BaseLoader):  # type: ignore[misc]
    """It builds no objects, and leaves a text such as `yes` or `17` a string."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # a few lines of them can stand for gigabytes
            line = self.peek_event().start_mark.line + 1
            raise ValueError(f"Line {line} has an alias. Write it out, or put a * in quotes.")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[str, object]:
        return _without_repeats(self.construct_pairs(node, deep))

    def construct_scalar(self, node: Any) -> str | None:
        is_null = not node.style and node.value in ("", "~", "null")
        return None if is_null else str(node.value)


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in pairs:
        if not isinstance(key, str):
            raise TypeError(f"A key must be a string, not {str(key)[:80]}.")
        if key in found:
            raise ValueError(f"The key {key[:80]!r} is given twice in one object. Keep one.")
        found[key] = value
    return found


def _from_document(document: object) -> Iterator[Labelled]:
    if isinstance(document, list):
        return _from_rows("Item", document)
    if not isinstance(document, dict):
        raise TypeError("It must hold a list of rows, or a list of texts for each intent.")
    lists = dict(_lists_of_rows(document))
    if not lists:
        try:
            examples = _checks.examples(document)
        except TypeError as error:
            raise TypeError(f"{error} The file's keys are {listed(document)}.") from None
        return (labelled(intent, text, intent) for intent in examples for text in examples[intent])
    # Rasa keeps its synonyms and patterns beside the examples.
    keys = [key for key, rows in lists.items() if any(map(_names_an_intent, rows))] or [*lists]
    if len(keys) > 1:
        raise ValueError(f"It has rows under each of {listed(keys)}. Save one of them by itself.")
    return _from_rows(f"Under {keys[0][:80]!r}, item", lists[keys[0]])


def _lists_of_rows(table: Mapping[str, object], above: str = "") -> Iterator[tuple[str, list[Any]]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _lists_of_rows(value, f"{above}{key}.")
        elif isinstance(value, list) and value and isinstance(value[0], dict | list):
            yield above + key, value


def _names_an_intent(row: object) -> bool:
    return isinstance(row, list) or (isinstance(row, dict) and find_intent([*row]) is not None)


def _from_rows(what: str, rows: list[object]) -> Iterator[Labelled]:
    for number, row in enumerate(rows, 1):
        if not (isinstance(row, dict) and row.keys() & _RASA_EXTRAS and "intent" not in row):
            yield from _from_row(f"{what} {number}", row)


def _from_row(where: str, row: object) -> Iterator[Labelled]:
    """A row has an intent, and one text or a group of them."""
    if isinstance(row, list) and len(row) == 2:
        row = {"text": row[0], "intent": row[1]}
    if not isinstance(row, dict):
        raise TypeError(f'{where} must be an object with the keys "text" and "intent".')
    keys, values = list(row), list(row.values())
    group_at, intent_at = find_name(keys, _GROUPS), find_intent(keys)
    group = None if group_at is None else values[group_at]
    is_group = isinstance(group, list) or (group is not None and group is row.get("examples"))
    if is_group and intent_at is not None:
        yield from (labelled(where, text, values[intent_at]) for text in _group(where, group))
        return
    if (parts := find_parts(keys)) is None:
        raise ValueError(f"{where} needs keys: {NAMES_WANTED}. Its keys are {listed(keys)}.")
    text, intent = values[parts[0]], values[parts[1]]
    yield labelled(where, _with_marks(where, text, row.get("entities") or row.get("slots")), intent)


def _group(where: str, group: object) -> Iterator[object]:
    """Rasa writes one as a single string, with a dash before each line."""
    if isinstance(group, str):
        lines = [line.strip() for line in group.split("\n") if line.strip()]
        if stray := next((line for line in lines if not line.startswith(("-", "#"))), None):
            raise ValueError(f"{where} has the example {stray[:80]!r}. Start its line with '- '.")
        group = [line[1:] for line in lines if line.startswith("-")]
    for each in group if isinstance(group, list) else [group]:
        text = each.get("text") if isinstance(each, dict) else each
        yield _RASA_MARK.sub(_plain_mark, text) if isinstance(text, str) else text


def _plain_mark(mark: re.Match[str]) -> str:
    """From `[NYC](city:New York)` or `[Rome]{"entity": "city"}`. A role beats the entity."""
    if mark[2]:
        return f"[{mark[1]}]({mark[2]})"
    try:
        name = _name_of(json.loads(mark[3] or mark[4]))
    except json.JSONDecodeError:
        name = None
    if name is None:
        raise ValueError(f'The mark {mark[0][:80]!r} must be JSON, with a string under "entity".')
    return write_marks(mark[1], [Span(0, len(mark[1]), name)])


def _with_marks(where: str, text: object, values: object) -> object:
    """Values that are given by their offsets become marks."""
    if not isinstance(text, str) or not isinstance(values, list):
        return text
    spans, stated = [], []
    for each in values:
        if isinstance(each, dict) and "start" in each:
            start, end, name = each["start"], each.get("end"), _name_of(each)
            if not (isinstance(start, int) and isinstance(end, int) and name):
                raise ValueError(f"{where} has a value without a start, an end and a name.")
            spans.append(Span(start, end, name))
            stated.append(each.get("text") or each.get("value"))
    try:
        marked = write_marks(text, spans)
    except ValueError as error:
        raise ValueError(f"{where}: {error}.") from None
    for span, value in zip(spans, stated, strict=True):
        if _has_shifted(text, span, value, spans):
            raise ValueError(
                f"{where}: {span.name!r} at {span.start} to {span.end} is "
                f"{text[span.start : span.end][:80]!r}, so its offsets no longer fit the text. "
                "Count them again, in characters from 0, with the end just past the value."
            )
    return marked


def _has_shifted(text: str, span: Span, value: object, spans: list[Span]) -> bool:
    """A value may be a synonym of its words, and real texts have words that run together."""
    words = text[span.start : span.end]
    starts_badly = words[0].isspace() or _is_within_a_word(text, span.start)
    ends_badly = words[-1].isspace() or _is_within_a_word(text, span.end)
    if not isinstance(value, str) or not value.strip():
        return starts_badly and ends_badly
    if value.strip().casefold() == words.strip().casefold():
        return False
    places = [
        found.span()
        for found in re.finditer(re.escape(value), text)
        if not any(_is_within_a_word(text, offset) for offset in found.span())
    ]
    is_marked = any(it.start <= start and end <= it.end for start, end in places for it in spans)
    return bool(places and not is_marked) or (starts_badly and ends_badly)


def _is_within_a_word(text: str, offset: int) -> bool:
    """Scripts with no capitals often put no space between a name and what follows it."""
    around = text[offset - 1 : offset + 1] if offset else ""
    return len(around) == 2 and all(it.isdigit() or it.lower() != it.upper() for it in around)


def _name_of(value: Mapping[str, object]) -> str | None:
    name = value.get("role") or value.get("entity") or value.get("name") or value.get("slot")
    return name if isinstance(name, str) else None
