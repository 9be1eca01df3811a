"""Getting a listener past a subclass's own `route()` that was written without that argument."""

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ._runtime.listener import Listener

_passing: ContextVar[Listener | None] = ContextVar("intentrouter_listener", default=None)


def taking_a_listener(route: Callable[..., Any]) -> Callable[..., Any]:
    if "listener" in inspect.signature(route).parameters:
        return route

    @functools.wraps(route)
    def pass_around(*args: Any, listener: Listener | None = None, **keywords: Any) -> Any:
        token = _passing.set(listener or _passing.get())
        try:
            return route(*args, **keywords)
        finally:
            _passing.reset(token)

    return pass_around


def passed_listener() -> Listener | None:
    """It is for the first request that the override routes, and not for any inside that."""
    listener = _passing.get()
    return listener if listener is not None and listener._request is None else None
