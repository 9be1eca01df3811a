"""The `route` and `handle` hooks, which wrap a piece of work or answer in its place."""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from typing import Any, Protocol

from .._values.response import AgentResponse
from .calling import HOOK_FAULTS, Arguments, Hook

_Wrapper = Generator[None, Any, Any]
_Entered = list[tuple[Hook, _Wrapper]]

_GO_ON: Any = object()


class Work(Protocol):
    """Each method makes what a hook gave the work's own, so that nothing is hidden or doubled."""

    @property
    def restored(self) -> bool: ...
    def take_recorded(self) -> AgentResponse: ...
    def take_answer(self, answer: AgentResponse) -> AgentResponse: ...
    def take_edit(self, answer: AgentResponse, inner: AgentResponse) -> AgentResponse: ...


def around(
    hooks: Sequence[Hook], arguments: Arguments, work: Work, run: Callable[[], AgentResponse]
) -> AgentResponse:
    """Go in through the hooks until one answers or `run` does, then out through the wrappers."""
    entered: _Entered = []
    try:
        response = _go_in(hooks, arguments, work, entered)
        if response is None:
            response = run()
        while entered:
            response = _go_out(*entered.pop(), arguments, work, response)
    except BaseException as error:
        for _, wrapper in reversed(entered):
            with suppress(Exception, type(error)):  # they see it pass, but cannot stop it
                wrapper.throw(error)
        raise
    return response


def _go_in(
    hooks: Sequence[Hook], arguments: Arguments, work: Work, entered: _Entered
) -> AgentResponse | None:
    for hook in hooks:
        try:
            answer = _enter(hook, arguments, entered)
        except HOOK_FAULTS as error:
            return work.take_answer(AgentResponse.failure(hook.raised(error, arguments)))
        if work.restored:
            return work.take_recorded()
        if answer is not _GO_ON:
            return work.take_answer(_checked(hook, answer))
    return None


def _enter(hook: Hook, arguments: Arguments, entered: _Entered) -> Any:
    answer = hook.call(arguments)
    if not hook.wrapper:
        return _GO_ON if answer is None else answer
    try:
        next(answer)
    except StopIteration as stop:
        return stop.value
    entered.append((hook, answer))
    return _GO_ON


def _go_out(
    hook: Hook, wrapper: _Wrapper, arguments: Arguments, work: Work, inner: AgentResponse
) -> AgentResponse:
    try:
        wrapper.send(inner)
        wrapper.close()
        raise RuntimeError("A wrapper hook must yield only once.")
    except StopIteration as stop:
        answer = stop.value
    except HOOK_FAULTS as error:
        answer = AgentResponse.failure(hook.raised(error, arguments, inner.error))
    return inner if answer is inner else work.take_edit(_checked(hook, answer), inner)


def _checked(hook: Hook, answer: object) -> AgentResponse:
    if isinstance(answer, AgentResponse):
        return answer
    wanted = "a response, as in `return (yield)`" if hook.wrapper else "a response or None"
    return AgentResponse.failure(hook.returned(answer, wanted))
