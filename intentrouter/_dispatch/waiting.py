"""Running calls on workers, and waiting for them no longer than their timeouts."""

from collections.abc import Callable, Sequence
from contextvars import Context, copy_context
from functools import partial
from operator import attrgetter
from queue import Empty, SimpleQueue
from time import perf_counter

from .._values.enums import ErrorCode
from .._values.errors import ErrorInfo
from .._values.response import AgentResponse
from .limits import NOT_AWAITED
from .tree import Call
from .workers import Workers

Run = Callable[[Call], AgentResponse]
_Outcome = tuple[Call, AgentResponse | BaseException]

# Seconds at a stretch. A Ctrl-C that lands on another thread is raised only when this one wakes.
_LONGEST_WAIT = 0.5

_cutoff = attrgetter("cutoff")


def run_on_workers(
    workers: Workers, calls: Sequence[Call], run: Run, *, until_success: bool = False
) -> dict[Call, AgentResponse]:
    """Every call's response, in the order in which they ended."""
    outcomes: SimpleQueue[_Outcome] = SimpleQueue()
    responses: dict[Call, AgentResponse] = {}
    by_cutoff = sorted(calls, key=_cutoff)
    for call in calls:
        if not workers.submit(call.member, partial(_work, copy_context(), run, call), outcomes.put):
            responses[call] = call.finish(None, _no_worker(call, workers.limit))
    won = False
    for call in by_cutoff:
        while call not in responses:
            # After a win, take the outcomes that are in. `call.response` will not do for that:
            # it is set before the handle hooks have had their say.
            wait = 0.0 if won else max(0.0, call.cutoff - perf_counter())
            try:
                ended, outcome = outcomes.get(timeout=min(wait, _LONGEST_WAIT))
            except Empty:
                if won or perf_counter() >= call.cutoff:
                    responses[call] = _abandon(call, NOT_AWAITED if won else call.timeout_error())
                continue
            if ended in responses:
                continue
            if isinstance(outcome, BaseException):
                raise outcome
            responses[ended] = outcome
            won = won or (until_success and outcome.ok)
    return responses


def _abandon(call: Call, error: ErrorInfo) -> AgentResponse:
    """If only a hook is still running, the agent's tokens are spent, and so are counted."""
    answer = call.response
    return call.abandon(error, None if answer is None else answer.usage)


def _work(context: Context, run: Run, call: Call) -> _Outcome:
    try:
        return call, context.run(run, call)
    except BaseException as error:  # to be raised on the caller's thread
        return call, error


def _no_worker(call: Call, limit: int) -> ErrorInfo:
    return ErrorInfo(
        ErrorCode.AGENT_BUSY,
        f"No worker thread is free for agent {call.member.name!r}: calls that are still running "
        f"hold too many of max_workers={limit}. Try later, or raise max_workers.",
    )
