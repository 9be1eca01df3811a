"""The services that are opened for a request, and closed when it ends."""

from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any

import attrs

from .._locks import Lock
from .._values import checks
from .._values.errors import IntentRouterError, LifecycleError
from .._values.text import type_name

Manager = AbstractContextManager[Any] | AbstractAsyncContextManager[Any]
Leave = Callable[[BaseException | None], object]

ABSENT: Any = object()


class MissingServiceError(IntentRouterError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


@attrs.frozen
class PerRequest:
    open: Callable[[], Manager]


def per_request(open: Callable[[], Manager] | None = None, /) -> Any:
    """A service that each request gets anew, from a function that gives a context manager.

    With no function, it says that each request brings the service in its own `services`.
    """
    if open is None:
        return ABSENT
    remedy = "Put @contextlib.asynccontextmanager on it, and `yield` the service."
    return PerRequest(checks.synchronous("What per_request takes", open, remedy))


def name_of(key: Hashable) -> str:
    return key.__name__ if isinstance(key, type) else repr(key)


def missing(agent: str, key: Hashable) -> str:
    return (
        f"Agent {agent!r} needs the service {name_of(key)}. "
        "Pass it as services={...} to Router(), route() or send()."
    )


def no_manager(key: Hashable, given: object) -> TypeError:
    if isinstance(given, AbstractAsyncContextManager):
        return TypeError(f"The service {name_of(key)} is async, so only an async agent can use it.")
    return TypeError(
        f"The function for the service {name_of(key)} gave {type_name(given)}, which is no context "
        "manager. Put @contextlib.contextmanager on it, and `yield` the service."
    )


class Scope:
    """What has been opened for one request, or for one attempt that cannot share its request's."""

    def __init__(self) -> None:
        self.opened: dict[Hashable, Any] = {}
        self._leaves: list[Leave] = []
        self._is_left = False
        self._lock = Lock()  # an agent may hand its context to threads

    def get(self, key: Hashable, service: PerRequest) -> Any:
        with self._lock:
            if service not in self.opened:
                self.expect_open(key)
                manager = service.open()
                if not isinstance(manager, AbstractContextManager):
                    raise no_manager(key, manager)
                self.add(service, manager.__enter__(), lambda error: _exit(manager, error))
            return self.opened[service]

    def expect_open(self, key: Hashable) -> None:
        if self._is_left:
            raise LifecycleError(
                f"The service {name_of(key)} is asked for after its request's end."
            )

    def add(self, name: Hashable, value: Any, leave: Leave) -> None:
        self.opened[name] = value
        self._leaves.append(leave)

    def leave(self, failure: BaseException | None) -> BaseException | None:
        """Close all, the newest first. Returns the first exception that closing one has raised.

        Each is told of a failure even if an earlier one has swallowed it, or it would commit.
        """
        self._is_left, raised = True, None
        self.opened = {}
        while self._leaves:
            try:
                self._leaves.pop()(failure or raised)
            except BaseException as error:
                if raised is None and error is not failure:
                    raised = error
        return raised


def _exit(manager: AbstractContextManager[Any], error: BaseException | None) -> None:
    manager.__exit__(*exception_info(error))


def exception_info(error: BaseException | None) -> tuple[Any, Any, Any]:
    return (None, None, None) if error is None else (type(error), error, error.__traceback__)
