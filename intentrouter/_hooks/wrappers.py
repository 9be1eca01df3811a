"""The `route` and `handle` hooks, which wrap a request or an attempt, or answer in its place.

What a hook answers is made the request's own, so that no work is hidden or counted twice.
`inner` is the response that a wrapper was given, or None if the hook answered by itself.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from .._dispatch.attempt import Attempt
from .._dispatch.request import Request
from .._dispatch.restoring import restore_attempt, restored_request
from .._matching.plans import Plan
from .._values.mappings import read_only
from .._values.response import (
    UNSTAMPED,
    AgentResponse,
    TokenUsage,
    evolve_response,
    evolve_stamp,
    sum_of,
)
from .calling import HOOK_FAULTS, Arguments, Hook, attempt_arguments, request_arguments

_Wrapper = Generator[None, Any, Any]
_Adopt = Callable[[AgentResponse, AgentResponse | None], AgentResponse]

_GO_ON: Any = object()


def around_request(
    request: Request, run: Callable[[Request, Plan], AgentResponse], plan: Plan
) -> AgentResponse:
    def inside() -> AgentResponse:
        return request.with_abort(run(request, plan))

    arguments = request_arguments(request)
    return _around(request.hooks.route, arguments, inside, request, partial(_for_request, request))


def around_attempt(attempt: Attempt, run: Callable[[Attempt], AgentResponse]) -> AgentResponse:
    hooks, arguments = attempt.request.hooks.handle, attempt_arguments(attempt)
    return _around(hooks, arguments, partial(run, attempt), attempt, partial(_for_attempt, attempt))


def _around(
    hooks: Sequence[Hook],
    arguments: Arguments,
    run: Callable[[], AgentResponse],
    work: Request | Attempt,
    adopt: _Adopt,
) -> AgentResponse:
    """Go in through the hooks until one answers or `run` does, then out through the wrappers."""
    entered: list[tuple[Hook, _Wrapper]] = []

    def ask(hook: Hook, inner: AgentResponse | None, step: Callable[..., Any], *args: Any) -> Any:
        try:
            answer = step(*args)
        except HOOK_FAULTS as error:
            cause = inner.error if inner else None
            answer = AgentResponse.failure(hook.raised(error, arguments["request"], cause))
        if answer is _GO_ON or (answer is inner and inner is not None):
            return answer
        if not isinstance(answer, AgentResponse):
            wanted = "a response, as in `return (yield)`" if hook.wrapper else "a response or None"
            answer = AgentResponse.failure(hook.returned(answer, wanted))
        return adopt(answer, inner)

    try:
        for hook in hooks:
            response: AgentResponse = ask(hook, None, _enter, hook, arguments, entered)
            if response is _GO_ON and work.recorded is not None:  # restored, though not returned
                response = adopt(work.recorded, None)
            if response is not _GO_ON:
                break
        else:
            response = run()
        while entered:
            hook, wrapper = entered.pop()
            response = ask(hook, response, _leave, wrapper, response)
    except BaseException as error:
        for _, wrapper in reversed(entered):
            with suppress(Exception, type(error)):  # they see it pass, but cannot stop it
                wrapper.throw(error)
        raise
    return response


def _enter(hook: Hook, arguments: Arguments, entered: list[tuple[Hook, _Wrapper]]) -> Any:
    answer = hook.call(arguments)
    if not hook.wrapper:
        return _GO_ON if answer is None else answer
    try:
        next(answer)
    except StopIteration as stop:
        return stop.value
    entered.append((hook, answer))
    return _GO_ON


def _leave(wrapper: _Wrapper, response: AgentResponse) -> Any:
    try:
        wrapper.send(response)
    except StopIteration as stop:
        return stop.value
    wrapper.close()
    raise RuntimeError("A wrapper hook must yield only once.")


def _for_request(
    request: Request, answer: AgentResponse, inner: AgentResponse | None
) -> AgentResponse:
    if inner is None and answer is request.recorded:
        return restored_request(request, answer)
    if inner is None and _was_made_for(request, answer):  # another router did the work
        request.take_over(answer)
        return answer
    usage = _own_usage(answer, inner)
    if inner is not None and usage is None and _same_outcome(answer, inner):  # only an edit
        extra = read_only({**inner.metadata.extra, **answer.metadata.extra})
        stamp = evolve_stamp(inner.metadata, extra=extra)
        return evolve_response(inner, payload=answer.payload, error=answer.error, metadata=stamp)
    if inner is not None and inner.metadata.agent is None:  # no attempt holds another hook's tokens
        usage = sum_of(inner.usage, usage)
    stamp = evolve_stamp(UNSTAMPED, extra=answer.metadata.extra)
    bare = AgentResponse(payload=answer.payload, error=answer.error, usage=usage, metadata=stamp)
    return request.answer(bare)


def _for_attempt(
    attempt: Attempt, answer: AgentResponse, inner: AgentResponse | None
) -> AgentResponse:
    if inner is None and answer is attempt.recorded:
        return restore_attempt(attempt, answer)
    if (
        inner is not None and inner is not attempt.agents_response
    ):  # abandoned, so no edit can count
        return inner
    if inner is not None and answer.metadata is inner.metadata:  # only an edit
        attempt.usage = answer.usage
    else:  # the agent's tokens are spent, whoever answers
        attempt.usage = sum_of(attempt.usage, _own_usage(answer, inner))
    attempt.extra = read_only({**attempt.extra, **answer.metadata.extra})
    return attempt.finish(answer.payload, answer.error)


def _same_outcome(answer: AgentResponse, inner: AgentResponse) -> bool:
    reworded = answer.metadata is inner.metadata and answer.ok == inner.ok
    return reworded or answer.error is inner.error


def _own_usage(answer: AgentResponse, inner: AgentResponse | None) -> TokenUsage | None:
    """What the hook says that it spent itself. A stamped response's was counted where it arose."""
    passed_on = inner is not None and answer.usage is inner.usage
    return answer.usage if answer.metadata is UNSTAMPED and not passed_on else None


def _was_made_for(request: Request, answer: AgentResponse) -> bool:
    stamp, ids = answer.metadata, request.envelope.metadata
    return (
        (stamp.request_id, stamp.trace_id) == (ids.request_id, ids.trace_id)
        and stamp.started_at is not None
        # The same envelope may have been routed before, with the same ids.
        and stamp.started_at >= request.started_at
    )
