"""Showing one reply in a terminal, while it is being written."""

import sys

import click

from intentrouter import AgentResponse, Event
from intentrouter.plugin_kit import printable

from ._contract import Reply
from ._pieces import Pieces

_CUT_OFF = " [cut off]"


class Printer:
    """For one message. What it has shown in pieces, it does not show again."""

    def __init__(self) -> None:
        self.pieces = Pieces()
        self._shown: dict[str, str] = {}  # by attempt
        self._last: Event | None = None
        self._is_line_open = False

    def show(self, event: Event) -> None:
        if piece := self.pieces.of(event):
            self._show(piece)

    def _show(self, event: Event) -> None:
        if self._last is not None and self._last.attempt != event.attempt:
            self._end_line(is_cut_off=bool(event.replaces))
        for attempt in event.replaces:
            self._shown.pop(attempt, None)
        self._shown[event.attempt] = self._shown.get(event.attempt, "") + event.data
        self._last = event
        self._write(event.data)

    def end(self, response: AgentResponse[Reply]) -> None:
        if self._last is not None:
            tries = [each for each in response.walk() if each.metadata.agent == self._last.agent]
            self._end_line(is_cut_off=not any(each.ok for each in tries))
        if response.error is not None:
            click.echo(printable(f"{response.error.code}: {response.error.message}"), err=True)
            return
        lines = response.unwrap().text.splitlines()
        for text in self._shown.values():
            lines = _without(lines, text.strip().splitlines())
        for line in lines:
            self._write(f"{line}\n")

    def _end_line(self, *, is_cut_off: bool) -> None:
        if is_cut_off:
            self._write(_CUT_OFF)
        if self._is_line_open:
            self._write("\n")

    def _write(self, text: str) -> None:
        """A model's words must not drive the terminal."""
        if text:
            self._is_line_open = not text.endswith("\n")
        encoding = sys.stdout.encoding or "ascii"
        safe = "\n".join(map(printable, text.split("\n")))
        click.echo(safe.encode(encoding, "backslashreplace").decode(encoding), nl=False)


def _without(lines: list[str], run: list[str]) -> list[str]:
    """Only whole lines go, so a confirmation never loses a word."""
    for start in range(len(lines)):
        end = start + len(run)
        if "\n".join(lines[start:end]).strip() == "\n".join(run):
            return lines[:start] + lines[end:]
    return lines
