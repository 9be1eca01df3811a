"""Trying the same agent again."""

import random
from collections.abc import Iterable

from intentrouter import AgentResponse, ErrorCode, ErrorInfo, IntentEnvelope, hookimpl
from intentrouter.plugin_kit import Attempt

from ._failures import is_agents_own, retry_after, was_cut_short
from ._policy import LOCK, Group, Policy, count, flag, seconds

# gRPC's throttle, in tenths of a token so that the sums are exact.
_ALL_TOKENS, _FAILURE, _SUCCESS = 100, -10, 1

_jitter = random.SystemRandom().uniform  # it leaves a host's seeded sequence alone


class Retries(Group["Retry"]):
    @hookimpl
    def intentrouter_attempted(
        self, envelope: IntentEnvelope, attempt: Attempt, response: AgentResponse
    ) -> None:
        if policy := self.most_specific(envelope.intent):
            policy._update_tokens(attempt, response.error)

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
        self._attempts = count("attempts", attempts)
        self._delay = seconds("delay", delay)
        self._max_delay = seconds("max_delay", max_delay)
        self._timeouts = flag("timeouts", timeouts)
        self._on = _exception_types(on)
        self._throttle = flag("throttle", throttle)
        self._tokens: dict[str, int] = {}  # of each agent that has ever failed

    def _wait(self, attempt: Attempt, error: ErrorInfo) -> float | None:
        """The seconds before the next try, or None to give up."""
        tokens = self._tokens.get(attempt.definition.name, _ALL_TOKENS)
        if attempt.number >= self._attempts or tokens <= _ALL_TOKENS / 2:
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
        return error.retryable or isinstance(error.exception, self._on)

    def _update_tokens(self, attempt: Attempt, error: ErrorInfo | None) -> None:
        agent = attempt.definition.name
        if error is None:
            if agent in self._tokens and not attempt.restored:
                self._add_tokens(agent, _SUCCESS)
        elif self._is_worth_a_retry(attempt, error) and not was_cut_short(attempt, error):
            self._add_tokens(agent, _FAILURE)

    def _add_tokens(self, agent: str, change: int) -> None:
        if self._throttle:
            with LOCK:
                tokens = max(0, self._tokens.get(agent, _ALL_TOKENS) + change)
                self._tokens[agent] = min(tokens, _ALL_TOKENS)

    def _forget(self, agent: str) -> None:
        self._tokens.pop(agent, None)


def _exception_types(given: object) -> tuple[type[Exception], ...]:
    types = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    for each in types:
        if not (isinstance(each, type) and issubclass(each, Exception)):
            raise TypeError(f"on takes exception classes, such as [ConnectionError], not {each!r}.")
    return types
