"""Running calls on workers, and waiting for them no longer than their timeouts."""

from collections.abc import Callable, Sequence
from contextvars import Context, copy_context
from functools import partial
from operator import attrgetter
from queue import Empty, SimpleQueue
from time import perf_counter

from .._runtime.limits import NOT_AWAITED
from .._runtime.tree import Attempt
from .._runtime.workers import Workers
from .._values.enums import ErrorCode
from .._values.errors import ErrorInfo
from .._values.response import AgentResponse

Run = Callable[[Attempt], AgentResponse]
_Outcome = tuple[Attempt, AgentResponse | BaseException]

# Seconds at a stretch. A Ctrl-C that lands on another thread is raised only when this one wakes.
_LONGEST_WAIT = 0.5

_cutoff = attrgetter("cutoff")


def run_on_workers(
    workers: Workers, attempts: Sequence[Attempt], run: Run, *, until_success: bool = False
) -> dict[Attempt, AgentResponse]:
    """Every call's response, in the order in which they ended."""
    outcomes: SimpleQueue[_Outcome] = SimpleQueue()
    responses: dict[Attempt, AgentResponse] = {}
    by_cutoff = sorted(attempts, key=_cutoff)
    for attempt in attempts:
        if not workers.submit(
            attempt.registration, partial(_work, copy_context(), run, attempt), outcomes.put
        ):
            responses[attempt] = attempt.finish(None, _no_worker(attempt, workers.limit))
    won = False
    for attempt in by_cutoff:
        while attempt not in responses:
            # After a win, take the outcomes that are in. `call.response` will not do for that:
            # it is set before the handle hooks have had their say.
            wait = 0.0 if won else max(0.0, attempt.cutoff - perf_counter())
            try:
                ended, outcome = outcomes.get(timeout=min(wait, _LONGEST_WAIT))
            except Empty:
                if won or perf_counter() >= attempt.cutoff:
                    responses[attempt] = _abandon(
                        attempt, NOT_AWAITED if won else attempt.timeout_error()
                    )
                continue
            if ended in responses:
                continue
            if isinstance(outcome, BaseException):
                raise outcome
            responses[ended] = outcome
            won = won or (until_success and outcome.ok)
    return responses


def _abandon(attempt: Attempt, error: ErrorInfo) -> AgentResponse:
    """If only a hook is still running, the agent's tokens are spent, and so are counted."""
    answer = attempt.response
    return attempt.abandon(error, None if answer is None else answer.usage)


def _work(context: Context, run: Run, attempt: Attempt) -> _Outcome:
    try:
        return attempt, context.run(run, attempt)
    except BaseException as error:  # to be raised on the caller's thread
        return attempt, error


def _no_worker(attempt: Attempt, limit: int) -> ErrorInfo:
    return ErrorInfo(
        ErrorCode.AGENT_BUSY,
        f"No worker thread is free for agent {attempt.registration.name!r}: calls that are "
        f"still running hold too many of max_workers={limit}. Try later, or raise max_workers.",
    )
