"""Making one function for each type, when types may contain themselves."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

Function = Callable[..., Any]

_made: ContextVar[dict[Any, Function]] = ContextVar("intentrouter.made")


def made_once(key: Any, make: Callable[[], Function]) -> Function:
    """Call `make`, unless this is a call from inside the `make` of an equal key.

    Nothing is kept after the outermost call, so a failure leaves nothing half made behind.
    """
    made = _made.get({})
    if key not in made:
        token = _made.set(made)
        made[key] = lambda *arguments: made[key](*arguments)
        try:
            made[key] = make()
        except BaseException:
            del made[key]
            raise
        finally:
            _made.reset(token)
    return made[key]
