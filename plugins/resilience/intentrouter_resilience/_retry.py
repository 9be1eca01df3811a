"""Trying the same agent again."""

import random
from collections.abc import Iterable

from intentrouter import AgentResponse, ErrorCode, ErrorInfo, IntentEnvelope, hookimpl
from intentrouter.plugin_kit import Attempt, check_integer, check_seconds, check_type

from ._failures import is_agents_own, retry_after, was_cut_short
from ._policy import Group, Policy
from ._throttle import Throttle

_jitter = random.SystemRandom().uniform  # it leaves a host's seeded sequence alone


class Retries(Group["Retry"]):
    @hookimpl
    def intentrouter_attempted(
        self, envelope: IntentEnvelope, attempt: Attempt, response: AgentResponse
    ) -> None:
        if policy := self.most_specific(envelope.intent):
            policy._tell_throttle(attempt, response)

    @hookimpl
    def intentrouter_retry(
        self, envelope: IntentEnvelope, attempt: Attempt, response: AgentResponse
    ) -> float | None:
        policy = self.most_specific(envelope.intent)
        return policy._wait(attempt, response.error) if policy and response.error else None


class Retry(Policy):
    """Tries an agent up to `attempts` times in all, before a fallback moves on.

    It does so after a retryable error or an exception of a type in `on`. What may have run, such
    as a call that timed out, is retried only with `timeouts=True`.
    """

    _group_type = Retries

    def __init__(
        self,
        intents: str,
        *,
        attempts: int = 3,
        delay: float = 0.1,
        max_delay: float = 10,
        timeouts: bool = False,
        on: type[Exception] | Iterable[type[Exception]] = (),
        throttle: bool = True,
    ) -> None:
        super().__init__(intents)
        self._attempts = check_integer("attempts", attempts, 1)
        self._delay = check_seconds("delay", delay, zero=True, most=10**9)
        self._max_delay = check_seconds("max_delay", max_delay, zero=True, most=10**9)
        self._timeouts = check_type("timeouts", timeouts, bool)
        self._on = _exception_types(on)
        self._throttle = check_type("throttle", throttle, bool)
        self._throttles: dict[str, Throttle] = {}  # of each agent that has ever failed

    def _wait(self, attempt: Attempt, error: ErrorInfo) -> float | None:
        """The seconds before the next try, or None to give up."""
        throttle = self._throttles.get(attempt.definition.name)
        if attempt.number >= self._attempts or (throttle and not throttle.allows(attempt)):
            return None
        if not self._is_worth_a_retry(attempt, error):
            return None
        backoff = min(self._delay * 2.0 ** min(attempt.number - 1, 64), self._max_delay)
        wait = max(retry_after(error), _jitter(backoff / 2, backoff))
        left = attempt.request.time_left()
        return wait if wait <= self._max_delay and (left is None or wait < left) else None

    def _is_worth_a_retry(self, attempt: Attempt, error: ErrorInfo) -> bool:
        if error.final or not is_agents_own(attempt, error):
            return False
        if error.details.get("may_have_run", error.code is ErrorCode.AGENT_TIMEOUT):
            # A proxy calls a lost answer not retryable for this very reason.
            return self._timeouts and (error.retryable or error.code is ErrorCode.TRANSPORT_ERROR)
        return error.retryable or self._is_listed(error.exception)

    def _is_listed(self, exception: BaseException | None) -> bool:
        """A task group's is, if all that its tasks raised is. One other fault would only recur."""
        if isinstance(exception, self._on):
            return True
        if isinstance(exception, BaseExceptionGroup):
            return all(map(self._is_listed, exception.exceptions))
        return False

    def _tell_throttle(self, attempt: Attempt, response: AgentResponse) -> None:
        agent, error = attempt.definition.name, response.error
        if not self._throttle:
            return
        if error is None:
            if (throttle := self._throttles.get(agent)) and not attempt.restored:
                throttle.succeeded()
        elif self._is_worth_a_retry(attempt, error) and not was_cut_short(attempt, error):
            throttle = self._throttles.setdefault(agent, Throttle())
            throttle.failed(attempt, response.metadata.duration)

    def _forget(self, agent: str) -> None:
        self._throttles.pop(agent, None)


def _exception_types(given: object) -> tuple[type[Exception], ...]:
    types = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    for each in types:
        if not (isinstance(each, type) and issubclass(each, Exception)):
            raise TypeError(f"on takes exception classes, such as [ConnectionError], not {each!r}.")
    return types
