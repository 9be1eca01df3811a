"""Where an exception was raised. Never its text, a line of source or a variable."""

from collections.abc import Iterator
from itertools import dropwhile, islice
from traceback import walk_tb
from typing import Any

_MAX_EXCEPTIONS = 8
_MAX_FRAMES = 100  # the innermost; a runaway recursion has a thousand


def tracebacks(error: BaseException) -> list[dict[str, Any]]:
    """The exception, and then those that caused it or that it groups."""
    return [
        {"type": type(each).__qualname__, "frames": _frames(each)}
        for each in islice(_with_causes(error), _MAX_EXCEPTIONS)
    ]


def _with_causes(error: BaseException) -> Iterator[BaseException]:
    pending, seen = [error], set[int]()
    while pending:
        if id(each := pending.pop()) in seen:
            continue
        seen.add(id(each))
        yield each
        cause = each.__cause__ if each.__suppress_context__ else each.__context__
        if cause is not None:
            pending.append(cause)
        if isinstance(each, BaseExceptionGroup):
            pending += reversed(each.exceptions)


def _frames(error: BaseException) -> list[dict[str, Any]]:
    """Outermost first, less the router's own way to the agent, unless that is all there is."""
    frames = list(walk_tb(error.__traceback__))
    own = list(dropwhile(lambda each: _is_the_routers(each[0].f_globals), frames))
    return [
        {"file": frame.f_code.co_filename, "line": line, "function": frame.f_code.co_qualname}
        for frame, line in (own or frames)[-_MAX_FRAMES:]
    ]


def _is_the_routers(module: dict[str, Any]) -> bool:
    return str(module.get("__name__")).startswith("intentrouter.")
