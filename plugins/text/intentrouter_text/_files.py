"""Reading texts and their intents from JSON Lines, CSV, TOML or JSON."""

import csv
import io
import json
import tomllib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from intentrouter.plugin_kit import printable

from . import _checks
from ._errors import TextError

MAX_BYTES = 16 * 1024 * 1024
_HEADER_WITHIN_LINES = 20


class Labelled(NamedTuple):
    text: str
    intent: str | None  # None for a text that is out of scope


def read_labelled(path: Path) -> list[Labelled]:
    """Raises `TextError`, which names the file and the cause."""
    name = printable(str(path))
    try:
        with path.open("rb") as file:
            return parse_labelled(file.read(MAX_BYTES + 1), path.suffix)
    except OSError as error:
        raise TextError(f"Cannot read {name}: {error.strerror}.") from error
    except TextError as error:
        raise TextError(f"{name}: {error}") from None


def parse_labelled(data: bytes, suffix: str) -> list[Labelled]:
    read = _READERS.get(suffix.lower())
    if read is None:
        raise TextError(f"The name must end in one of {', '.join(_READERS)}, to tell the format.")
    if len(data) > MAX_BYTES:
        raise TextError(f"It is larger than {MAX_BYTES >> 20} MiB. Use a sample of it.")
    try:
        content = data.decode(json.detect_encoding(data))
        rows = list(read(content)) if content.strip() else []
    except UnicodeDecodeError:
        raise TextError("It is neither UTF-8 nor UTF-16. Save it as UTF-8.") from None
    except RecursionError:
        raise TextError("It is nested too deeply.") from None
    except (json.JSONDecodeError, tomllib.TOMLDecodeError) as error:
        raise TextError(f"It is not valid {suffix[1:].upper()}. {printable(str(error))}.") from None
    except (TypeError, ValueError, csv.Error) as error:
        raise TextError(printable(str(error))) from None
    if not rows:
        raise TextError("It has no texts.")
    return rows


def _json_lines(content: str) -> Iterator[Labelled]:
    for number, line in enumerate(io.StringIO(content, newline=None), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line, object_pairs_hook=_without_repeats)
        except json.JSONDecodeError as error:
            raise ValueError(
                f"Line {number} is not JSON ({error.msg}). Put one object on each line."
            ) from None
        yield _from_object(f"Line {number}", row)


def _json(content: str) -> Iterator[Labelled]:
    document = json.loads(content, object_pairs_hook=_without_repeats)
    if isinstance(document, list):
        return (_from_object(f"Item {number}", row) for number, row in enumerate(document, 1))
    return _from_table(document)


def _toml(content: str) -> Iterator[Labelled]:
    return _from_table(tomllib.loads(content))


def _csv(content: str) -> Iterator[Labelled]:
    lines = io.StringIO(content, newline="").readlines()
    above, delimiter, header = _find_header(lines)
    rows = csv.reader(lines[above + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    text_at, intent_at = header.index("text"), header.index("intent")
    try:
        for cells in rows:
            where = f"Line {above + 1 + rows.line_num}"
            if not "".join(cells).strip() or _column_names(cells) == header:
                continue
            if len(cells) <= max(text_at, intent_at) or "".join(cells[len(header) :]).strip():
                raise ValueError(
                    f"{where} has {len(cells)} cell{'s' if cells[1:] else ''}, and the header "
                    f"{len(header)}. "
                    f"Fill each column, and put quotes around a text that has {delimiter!r} in it."
                )
            yield _labelled(where, cells[text_at], cells[intent_at])
    except csv.Error as error:
        raise ValueError(f"Line {above + 1 + rows.line_num}: {error}. Check its quotes.") from None


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The first line that names both columns. It shows the delimiter too."""
    for above, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            header = _column_names(cells)
            if header.count("text") == header.count("intent") == 1:
                return above, delimiter, header
    raise ValueError("It needs a header with one column named text and one named intent.")


def _column_names(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"The key {key[:80]!r} is given twice in one object. Keep one.")
        found[key] = value
    return found


def _from_object(where: str, row: object) -> Labelled:
    fields = {key.lower(): value for key, value in row.items()} if isinstance(row, dict) else {}
    if "text" not in fields or "intent" not in fields:
        raise ValueError(f'{where} must be an object with the keys "text" and "intent".')
    return _labelled(where, fields["text"], fields["intent"])


def _from_table(table: object) -> Iterator[Labelled]:
    for intent, texts in _checks.examples(table).items():
        yield from (Labelled(text.strip(), intent.strip()) for text in texts)


def _labelled(where: str, text: object, intent: object) -> Labelled:
    if not isinstance(text, str) or not text.strip():
        raise ValueError(f"{where} has no text. Write what a person might say, as a string.")
    if not isinstance(intent, str | None):
        raise ValueError(f"{where} must have a string as its intent, or null for none.")
    return Labelled(text.strip(), (intent or "").strip() or None)


_READERS: Mapping[str, Callable[[str], Iterator[Labelled]]] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".csv": _csv,
    ".tsv": _csv,
    ".toml": _toml,
    ".json": _json,
}
