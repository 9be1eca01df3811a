"""What an agent calls to wait. Each is a follow-up, and is awaited with an async context."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Generator, Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Never, TypeVar, overload

from intentrouter import AgentContext, AgentResponse, Intent, IntentEnvelope, IntentRef
from intentrouter.plugin_kit import check_type

from ._answer_types import describe
from ._errors import NO_TIMEOUT, WAIT_EXPIRED
from ._terms import ASK, SLEEP, START, WAIT_FOR, Terms

if TYPE_CHECKING:
    from intentrouter import aio

T = TypeVar("T")
D = TypeVar("D")
When = timedelta | datetime

_RAISE: Any = object()


@overload
def ask(
    context: AgentContext, question: Any, *, expires: When | None = None, default: bool = ...
) -> bool: ...
@overload
def ask(
    context: AgentContext, question: Any, *, expires: When | None = None, default: D
) -> bool | D: ...
@overload
def ask(
    context: AgentContext, question: Any, answer: type[T], *, expires: When | None = None
) -> T: ...
@overload
def ask(
    context: AgentContext, question: Any, answer: type[T], *, expires: When | None, default: D
) -> T | D: ...
@overload
def ask(
    context: AgentContext,
    question: Any,
    answer: Any,
    *,
    expires: When | None = None,
    default: Any = ...,
) -> Any: ...
@overload
def ask(
    context: aio.AgentContext, question: Any, *, expires: When | None = None, default: bool = ...
) -> Coroutine[Any, Any, bool]: ...
@overload
def ask(
    context: aio.AgentContext, question: Any, answer: type[T], *, expires: When | None = None
) -> Coroutine[Any, Any, T]: ...
@overload
def ask(
    context: aio.AgentContext, question: Any, answer: type[T], *, expires: When | None, default: D
) -> Coroutine[Any, Any, T | D]: ...
@overload
def ask(
    context: aio.AgentContext,
    question: Any,
    answer: Any = ...,
    *,
    expires: When | None = None,
    default: Any = ...,
) -> Coroutine[Any, Any, Any]: ...
def ask(
    context: Any,
    question: Any,
    answer: Any = bool,
    *,
    expires: When | None = None,
    default: Any = _RAISE,
    **unknown: Never,
) -> Any:
    """A person's answer, of the type `answer`. It is the follow-up `human.ask`.

    After `expires` it gives `default`, or else raises an `IntentError` with `WAIT_EXPIRED`.
    Cancelling the task that awaits it withdraws the question. A plain `emit_intent("human.ask",
    question)` takes any JSON as its answer, except the texts "true" and "false".
    """
    _refuse("ask", unknown)
    return _wait(context, ASK, question, answer, expires, default)


@overload
def wait_for(
    context: AgentContext, name: str, type: type[T], *, expires: When | None = None
) -> T: ...
@overload
def wait_for(
    context: AgentContext, name: str, type: type[T], *, expires: When | None, default: D
) -> T | D: ...
@overload
def wait_for(
    context: AgentContext, name: str, type: Any, *, expires: When | None = None, default: Any = ...
) -> Any: ...
@overload
def wait_for(
    context: aio.AgentContext, name: str, type: type[T], *, expires: When | None = None
) -> Coroutine[Any, Any, T]: ...
@overload
def wait_for(
    context: aio.AgentContext, name: str, type: type[T], *, expires: When | None, default: D
) -> Coroutine[Any, Any, T | D]: ...
@overload
def wait_for(
    context: aio.AgentContext,
    name: str,
    type: Any,
    *,
    expires: When | None = None,
    default: Any = ...,
) -> Coroutine[Any, Any, Any]: ...
def wait_for(
    context: Any,
    name: str,
    type: Any,
    *,
    expires: When | None = None,
    default: Any = _RAISE,
    **unknown: Never,
) -> Any:
    """What `Durable.signal` has given, or will give, for that name and the request's tenant.

    It is the follow-up `durable.wait_for`. `expires` and `default` are as in `ask`.
    """
    _refuse("wait_for", unknown)
    return _wait(context, WAIT_FOR, {"signal": check_signal(name)}, type, expires, default)


@overload
def sleep(context: AgentContext, until: When) -> None: ...
@overload
def sleep(context: aio.AgentContext, until: When) -> Coroutine[Any, Any, None]: ...
def sleep(context: Any, until: When, **unknown: Never) -> Any:
    """Go on after that time, or at it, and hold no thread. It is the follow-up `durable.sleep`."""
    _refuse("sleep", unknown)
    if until is None:
        raise TypeError("sleep() needs a timedelta or a datetime, not None.")

    def nothing(response: AgentResponse) -> None:
        response.unwrap()

    return _send(context, SLEEP, None, Terms.until("The time to sleep", until), nothing)


@overload
def start(
    context: AgentContext,
    intent: Intent[Any, Any] | IntentRef | str,
    payload: Any = None,
    *,
    key: str,
    at: When | None = None,
) -> str: ...
@overload
def start(
    context: aio.AgentContext,
    intent: Intent[Any, Any] | IntentRef | str,
    payload: Any = None,
    *,
    key: str,
    at: When | None = None,
) -> Coroutine[Any, Any, str]: ...
def start(context: Any, intent: Any, payload: Any = None, *, key: str, at: Any = None) -> Any:
    """Store a request of its own under this one's context, and return its id.

    A watcher runs it, no sooner than `at`. It is the follow-up `durable.start`, and an agent's
    `emits` must allow both that and `intent`.
    """
    wanted = IntentEnvelope.create(intent, payload)
    order = {
        "intent": str(wanted.intent),
        "payload": wanted.payload,
        "key": check_type("key", key, str),
    }
    return _send(context, START, order, Terms.until("at", at), AgentResponse.unwrap)


def check_signal(name: str) -> str:
    if not (check_type("name", name, str).isprintable() and 0 < len(name) <= 255):
        raise ValueError("A signal's name must be 1 to 255 characters that can be printed.")
    return name


def _refuse(function: str, unknown: Mapping[str, object]) -> None:
    for name in unknown:
        if name in ("timeout", "deadline"):
            raise TypeError(NO_TIMEOUT.message)
        raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")


def _wait(
    context: Any, intent: str, payload: Any, type_: Any, expires: When | None, default: Any
) -> Any:
    def result(response: AgentResponse) -> Any:
        has_expired = response.error is not None and response.error.code == WAIT_EXPIRED
        return default if has_expired and default is not _RAISE else response.unwrap()

    terms = Terms.until("expires", expires, describe(type_))
    # The router builds the answer by this contract, whoever gives it.
    contract = Intent[Any, type_](intent, effects="repeatable")
    return _send(context, contract, payload, terms, result)


def _send(
    context: Any, intent: Any, payload: Any, terms: Terms, result: Callable[[AgentResponse], Any]
) -> Any:
    if not hasattr(context, "emit_intent"):
        raise TypeError(f"Give the agent's context first, not a {type(context).__name__}.")
    routed = context.route(IntentEnvelope.create(intent, payload, headers=terms.as_headers()))
    return _Awaited(routed, result) if isinstance(routed, Coroutine) else result(routed)


class _Awaited(Coroutine[Any, Any, Any]):
    """An `async def` would be true if it was not awaited, and that would count as a yes."""

    def __init__(
        self, routed: Coroutine[Any, Any, AgentResponse], result: Callable[[AgentResponse], Any]
    ) -> None:
        self._routed, self._result = routed, result

    def __bool__(self) -> bool:
        self.close()
        raise TypeError("In an async agent a wait must be awaited. Write `await` before it.")

    def __await__(self) -> Generator[Any, None, Any]:
        return self._result((yield from self._routed.__await__()))

    def send(self, value: Any) -> Any:
        return self._advance(self._routed.send, value)

    def throw(self, *exception: Any) -> Any:
        return self._advance(self._routed.throw, *exception)

    def close(self) -> None:
        self._routed.close()

    def _advance(self, step: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return step(*arguments)
        except StopIteration as end:
            response = end.value
        raise StopIteration(self._result(response))
