"""Where in a request the running code is."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from ._dispatch.attempt import Attempt
from ._dispatch.request import Request

T = TypeVar("T")

# The attempt while an agent's code runs, and the request while the router's or a hook's does.
current: ContextVar[Attempt | Request | None] = ContextVar("intentrouter", default=None)


def current_attempt() -> Attempt | None:
    here = current.get()
    return here if isinstance(here, Attempt) else None


def outside_any_attempt(function: Callable[..., T], *args: Any) -> T:
    """Run a hook, which is no part of the attempt that happened to set it off."""
    here = current.get()
    try:
        # Inside the `try`, since a signal's exception can come at any call.
        current.set(here.request if isinstance(here, Attempt) else here)
        return function(*args)
    finally:
        current.set(here)


def attempts_on_this_stack() -> list[Attempt]:
    """The current attempt and those that wait for it. Waiting for one of them would never end."""
    attempts = []
    attempt = current_attempt()
    while attempt is not None and not attempt.ended:
        attempts.append(attempt)
        attempt = attempt.request.caller
    return attempts
