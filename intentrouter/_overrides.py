"""Getting a listener past a subclass's own `route()` that was written without that argument."""

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ._dispatch.listener import Listener
from ._values import checks

_passing: ContextVar[Listener | None] = ContextVar("intentrouter_listener", default=None)


def takes_a_listener(route: Callable[..., Any]) -> bool:
    """By its own signature, or by that of the function that it decorates."""
    return any(
        "listener" in inspect.signature(route, follow_wrapped=follow).parameters
        for follow in (False, True)
    )


def with_a_listener(route: Callable[..., Any]) -> Callable[..., Any]:
    """The same `route`, which keeps its `listener` aside for `Router.route` to take."""

    @functools.wraps(route)
    def pass_around(*args: Any, listener: Listener | None = None, **keywords: Any) -> Any:
        checks.optional("listener", listener, Listener)
        token = _passing.set(listener or _passing.get())  # an override above may have set it
        try:
            return route(*args, **keywords)
        finally:
            _passing.reset(token)

    return pass_around


def take_passed_listener() -> Listener | None:
    """It is for the first request that the override routes, and not for any inside that."""
    if (listener := _passing.get()) is None:
        return None
    _passing.set(None)
    return listener if listener._request is None else None  # a copy of the variables may have it
