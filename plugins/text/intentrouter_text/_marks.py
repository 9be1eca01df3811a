"""Values that are marked in an example, as in `move my [Lisbon](city) flight`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_MARK = re.compile(r"\[\s*([^\[\]\s][^\[\]]*)\]\(([\w-]+)\)")


class Span(NamedTuple):
    start: int
    end: int
    name: str


class Marked(NamedTuple):
    text: str  # without the marks
    spans: tuple[Span, ...]

    def values(self) -> list[tuple[str, str]]:
        return [(name, self.text[start:end]) for start, end, name in self.spans]


def read_marks(example: str) -> Marked:
    text, spans, position = "", [], 0
    for mark in _MARK.finditer(example):
        text += example[position : mark.start()]
        spans.append(Span(len(text), len(text) + len(mark[1].rstrip()), mark[2]))
        text += mark[1]
        position = mark.end()
    return Marked(text + example[position:], tuple(spans))


def write_marks(text: str, spans: Iterable[Span]) -> str:
    """Raises `ValueError` for a span that cannot be written as a mark."""
    example, position = "", 0
    for start, end, name in sorted(spans):
        mark = f"[{text[start:end]}]({name})"
        if not position <= start < end <= len(text):
            raise ValueError(f"{name!r} at {start} to {end} leaves the text or overlaps")
        if not _MARK.fullmatch(mark):
            raise ValueError(f"{mark[:80]!r} needs a one-word name and no brackets in the value")
        example += text[position:start] + mark
        position = end
    return example + text[position:]


def marked_names(examples: Iterable[str]) -> list[str]:
    return sorted({span.name for example in examples for span in read_marks(example).spans})
