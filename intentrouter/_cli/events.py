"""Showing a request's events on stderr as they arrive."""

import json

from .._router.router import Router
from .._values.errors import WireError
from .._values.event import Event
from .._values.text import printable, type_name
from ..wire import to_dict
from .terminal import write_stderr


class EventPrinter:
    """Each attempt starts a line with its agent's name. Text runs on, and other data is JSON."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._writer: str | None = None  # the attempt whose line is open

    def show(self, event: Event) -> None:
        is_text = isinstance(event.data, str)
        if event.attempt != self._writer or not is_text:
            self.end_line()
            write_stderr(f"{printable(event.agent)}: ")
        self._writer = event.attempt
        if is_text:  # indented, so that no line of it can pass for one of ours
            write_stderr("\n  ".join(map(printable, event.data.split("\n"))))
        else:
            write_stderr(printable(self._as_json(event.data)))
            self.end_line()

    def end_line(self) -> None:
        if self._writer is not None:
            self._writer = None
            write_stderr("\n")

    def _as_json(self, data: object) -> str:
        try:
            return json.dumps(to_dict(data, converter=self._router.converter), ensure_ascii=False)
        except WireError:
            return f"({type_name(data)}, which JSON cannot hold)"
