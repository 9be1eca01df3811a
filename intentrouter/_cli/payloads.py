"""Reading a payload from the command line: JSON, `@file`, or `key=value` pairs."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any

import click

from .._values.errors import WireError
from .._values.text import printable, quoted
from ..wire._limits import MAX_BYTES, MAX_NESTING
from ..wire._parsing import as_text, parse
from .inputs import STDIN, located, opened, place

_PAIR = re.compile(r'(?P<key>[^={\["\s@][^=]*)=(?P<value>.*)', re.DOTALL)
_FORMS = """Give key=value pairs, or one JSON value such as '{"name": "Ada"}', or one @file."""


def read_payload(words: Sequence[str]) -> Any:
    if len(words) != 1 or _PAIR.fullmatch(words[0]):
        return _from_pairs(words)
    (word,) = words
    if word == STDIN or word.startswith("@"):
        return _from_file(word.removeprefix("@"))
    try:
        return parse(word, MAX_NESTING)
    except WireError as error:
        if word.lstrip().startswith(("{", "[", '"', "```", "//", "/*")):
            raise click.UsageError(f"Cannot read the payload. {error.reason}") from None
        remedy = f"To send that file, write @{word}." if os.path.isfile(word) else _FORMS
        raise click.UsageError(f"{quoted(word)} is not a payload. {remedy}") from None


def _from_file(path: str) -> Any:
    with opened(path) as file:
        data = file.read(MAX_BYTES + 1)
    if not data.strip():
        raise click.ClickException(f"{place(path, None)} is empty. Put the payload in it, as JSON.")
    try:
        return parse(as_text(data, MAX_BYTES), MAX_NESTING)
    except WireError as error:
        raise click.ClickException(located(path, error)) from None


def _from_pairs(words: Sequence[str]) -> dict[str, Any]:
    payload = {}
    for word in words:
        pair = _PAIR.fullmatch(word)
        if pair is None:
            raise click.UsageError(
                f"{quoted(word)} is not a key=value pair. Put quotes around what has spaces. "
                + _FORMS
            )
        if pair["key"] in payload:
            raise click.UsageError(f"The key {quoted(pair['key'])} is given twice. Keep one.")
        payload[pair["key"]] = _json_or_text(pair["key"], pair["value"])
    return payload


def _json_or_text(key: str, text: str) -> Any:
    try:
        value = parse(text, MAX_NESTING)
    except WireError:
        return text
    # 1.10 may be a version and 12e3 a commit, while 9.90 as text would not add up.
    if isinstance(value, float) and (number := json.dumps(value)) != text.strip():
        key, text = printable(key), printable(text)
        raise click.UsageError(
            f"{key}={text} would become the number {number}. To send it as typed, write "
            f"""{key}='"{text}"'. To send that number, write {key}={number}."""
        )
    return value
