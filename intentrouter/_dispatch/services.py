"""The services that are opened for a request, and closed when it ends."""

from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import FrozenInstanceError
from functools import partial
from types import FunctionType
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


class UnfitServiceError(IntentRouterError, TypeError):
    """Its text is ours and holds no secret, so the sender may see it."""


@attrs.frozen(eq=False)  # two that are made from one function are two services
class PerRequest:
    open: Callable[[], Manager]


def per_request(open: Callable[[], Manager] | None = None, /) -> Any:
    """A service that each request gets anew, from a function that gives a context manager.

    With no function, it says that each request brings the service in its own `services`.

    The function may get another service with `current_context().service(key)`. For async agents, it
    may give an async context manager. A handler's parameter with a default can do without its
    service.

    Services are left newest first, with the request's failure as their exception. If leaving one
    raises, those still open get that exception, and the request fails with `SERVICE_ERROR`.

    The agents of a request share one, except for these:

    - An attempt with a `timeout`, or under `gather` or `parallel`, has its own, which is left when
      that attempt ends.
    - A plain follow-up that is sent from another thread, or by an async agent, has its own, which
      is left when that follow-up ends.
    - The async agents of a request share a separate one, which is left when the request ends.
    """
    if open is None:
        return ABSENT
    remedy = "Put @contextlib.asynccontextmanager on it, and `yield` the service."
    return PerRequest(checks.synchronous("What per_request takes", open, remedy))


def check_service(key: Hashable, value: object) -> None:
    """Refuse a function in place of the object that it makes."""
    if not (isinstance(value, FunctionType) and isinstance(key, type)):
        return
    if key is not object and not any("__call__" in vars(each) for each in key.__mro__):
        raise TypeError(
            f"The service {name_of(key)} is a function, which agents would get as it is. Give the "
            "object, per_request(function) to open one for each request, or per_request() if each "
            "request brings its own."
        )


def name_of(key: Hashable) -> str:
    return key.__name__ if isinstance(key, type) else repr(key)


def missing(agent: str, key: Hashable) -> str:
    return (
        f"Agent {agent!r} needs the service {name_of(key)}. "
        "Pass it as services={...} to Router(), call() or send()."
    )


def no_manager(key: Hashable, given: object) -> UnfitServiceError:
    if isinstance(given, AbstractAsyncContextManager):
        return UnfitServiceError(
            f"The service {name_of(key)} is async, so only an async agent can use it."
        )
    return UnfitServiceError(
        f"The function for the service {name_of(key)} gave {type_name(given)}, which is no context "
        "manager. Put @contextlib.contextmanager on it, and `yield` the service."
    )


def too_late(key: Hashable) -> LifecycleError:
    return LifecycleError(
        f"The service {name_of(key)} is asked for after its request's end. Join the agent's "
        "threads and await its tasks before it returns."
    )


class Scope:
    """What has been opened for one request, or for one attempt that cannot share its request's."""

    def __init__(self) -> None:
        self.opened: dict[Hashable, Any] = {}
        self._leaves: list[Leave] = []
        self._is_left = False
        self._opening = Lock()  # an agent may hand its context to threads
        self._adding = Lock()  # apart, so that a slow opening does not hold up the request's end

    def get(self, key: Hashable, service: PerRequest) -> Any:
        with self._opening:
            if (value := self.opened.get(service, ABSENT)) is not ABSENT:
                return value
            if self._is_left:
                raise too_late(key)
            manager = service.open()
            if not isinstance(manager, AbstractContextManager):
                raise no_manager(key, manager)
            value = manager.__enter__()
            if not self.add(service, value, partial(_exit, manager)):
                _exit(manager, error := too_late(key))
                raise error
            return value

    def add(self, name: Hashable, value: Any, leave: Leave) -> bool:
        """False if the scope has been left, so that nobody would leave this one."""
        with self._adding:
            if self._is_left:
                return False
            self.opened[name] = value
            self._leaves.append(leave)
            return True

    def note_entered(self, leave: Leave) -> None:
        """It was added before those that it has asked for meanwhile, but must be left first."""
        with self._adding:
            if not self._is_left:
                self._leaves.remove(leave)
                self._leaves.append(leave)

    def forget(self, name: Hashable, value: Any) -> None:
        """It has failed to open, and the next to ask may try again."""
        with self._adding:
            if self.opened.get(name) is value:
                del self.opened[name]

    def leave(self, failure: BaseException | None) -> BaseException | None:
        """Close all, the newest first. Returns Ctrl-C or its like, else the first exception.

        Each is told of a failure even if an earlier one has swallowed it, or it would commit.
        """
        with self._adding:
            self._is_left, self.opened = True, {}
        raised: BaseException | None = None
        while self._leaves:
            try:
                self._leaves.pop()(raised if failure is None else failure)
            except BaseException as error:
                is_first = raised is None or not isinstance(error, Exception)
                if is_first and not _is_passed_on(error, failure):
                    raised = error
        return raised


LEFT = Scope()  # for whoever asks after the end
LEFT.leave(None)


def _is_passed_on(error: BaseException, failure: BaseException | None) -> bool:
    # contextlib sets `__traceback__` or `__context__` on it, which a frozen dataclass refuses.
    is_refusal = isinstance(error, FrozenInstanceError) and "'__" in str(error)
    return error is failure or (is_refusal and failure is not None)


def _exit(manager: AbstractContextManager[Any], error: BaseException | None) -> None:
    manager.__exit__(*exception_info(error))


def exception_info(error: BaseException | None) -> tuple[Any, Any, Any]:
    return (None, None, None) if error is None else (type(error), error, error.__traceback__)
