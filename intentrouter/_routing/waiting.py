"""Running calls on workers, and waiting for them no longer than their timeouts."""

import threading
from collections.abc import Callable, Sequence
from contextvars import Context, copy_context
from functools import partial
from queue import Empty, SimpleQueue
from time import perf_counter

from .._agents.calls import Call
from .._agents.limits import NOT_AWAITED
from .._values.enums import ErrorCode
from .._values.errors import ErrorInfo
from .._values.response import AgentResponse
from .workers import Workers

Run = Callable[[Call], AgentResponse]
_Outcome = tuple[Call, AgentResponse | BaseException]


def run_on_workers(
    workers: Workers, calls: Sequence[Call], run: Run, *, until_success: bool = False
) -> dict[Call, AgentResponse]:
    """Every call's response, in the order in which they ended."""
    outcomes: SimpleQueue[_Outcome] = SimpleQueue()
    responses: dict[Call, AgentResponse] = {}
    for call in calls:
        if not workers.submit(call.member, partial(_work, copy_context(), run, call), outcomes.put):
            responses[call] = call.finish(None, _no_worker(call, workers.limit))
    for call in sorted(calls, key=lambda each: each.cutoff):
        while call not in responses:
            wait = min(max(0.0, call.cutoff - perf_counter()), threading.TIMEOUT_MAX)
            try:
                ended, outcome = outcomes.get(timeout=wait)
            except Empty:
                responses[call] = call.abandon(call.timeout_error())
                break
            if ended in responses:
                continue
            if isinstance(outcome, BaseException):
                raise outcome
            responses[ended] = outcome
            if until_success and outcome.ok:
                for other in calls:
                    if other not in responses:
                        responses[other] = other.response or other.abandon(NOT_AWAITED)
    return responses


def _work(context: Context, run: Run, call: Call) -> _Outcome:
    try:
        return call, context.run(run, call)
    except BaseException as error:  # to be raised on the caller's thread
        return call, error


def _no_worker(call: Call, limit: int) -> ErrorInfo:
    return ErrorInfo(
        ErrorCode.AGENT_BUSY,
        f"No worker thread is free for agent {call.member.name!r}: earlier calls still hold its "
        f"share of max_workers={limit}. Try again later, or raise max_workers.",
    )
