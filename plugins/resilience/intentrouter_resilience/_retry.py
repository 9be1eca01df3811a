"""Trying the same agent again."""

import random
from collections.abc import Iterable, Iterator

from intentrouter import AgentResponse, ErrorCode, ErrorInfo, IntentEnvelope, Problem, hookimpl
from intentrouter.plugin_kit import Attempt, IntentPattern, check_integer, check_seconds, check_type

from ._failures import is_agents_own, is_transient, retry_after, was_cut_short
from ._policy import LOCK, Group, Intents, Policy, log
from ._throttle import Throttle

_jitter = random.SystemRandom().uniform  # it leaves a host's seeded sequence alone


class Retries(Group["Retry"]):
    @hookimpl
    def intentrouter_attempted(
        self, envelope: IntentEnvelope, attempt: Attempt, response: AgentResponse
    ) -> None:
        if policy := self.most_specific(envelope.intent):
            policy._tell_throttle(attempt, response)
            if attempt.capability.effects is None:
                policy._warn_once(attempt)

    @hookimpl
    def intentrouter_retry(
        self, envelope: IntentEnvelope, attempt: Attempt, response: AgentResponse
    ) -> float | None:
        policy = self.most_specific(envelope.intent)
        if policy is None or response.error is None:
            return None
        return policy._wait(attempt, response.error, response.metadata.duration)

    @hookimpl
    def intentrouter_check(self) -> Iterator[Problem]:
        for name, agent in self.router.agents.items():
            capabilities = agent.definition.capabilities
            for intent in sorted({each.intent for each in capabilities if each.effects is None}):
                if policy := self._that_retries(intent):
                    message = policy._undeclared(name, intent)
                    yield Problem(kind="undeclared_effects", message=message)

    def _that_retries(self, capability: str) -> "Retry | None":
        """The first that applies to any of its intents. `attempts=1` may exempt them all."""
        rank = IntentPattern(capability).rank
        for policy in self.policies:
            if policy._pattern.overlaps(capability):
                if policy._attempts > 1:
                    return policy
                if policy._pattern.rank >= rank:
                    break
        return None


class Retry(Policy):
    """Tries an agent up to `attempts` times in all, before a fallback moves on.

    It does so after a retryable error, and after a timeout or a lost call if the agent's effects
    are "none" or "repeatable". No agent is retried while the work of a "once" follow-up may stand,
    or for passing up a follow-up's failure. Neither is a breaker's or a limit's refusal.

    :param delay: The first wait in seconds, which doubles each time. Each wait is shortened at
        random by up to half, but lasts at least the error's `retry_after`.
    :param max_delay: The longest wait. So that a fallback still has time, it gives up at once if a
        wait would exceed this or the time left, or if a second timeout would not fit.
    :param timeouts: Also retry a "once" agent after a timeout or a lost call. This is only for one
        that drops duplicates by its `Idempotency-Key`.
    :param on: Exception types to retry. For a "once" agent, list only those after which nothing
        was done. A remote agent's exceptions cannot be seen.
    :param throttle: Stop retrying an agent while over about a third of its calls fail.
    """

    _group_type = Retries

    def __init__(
        self,
        intents: Intents,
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
        self._warned: dict[str, set[str]] = {}  # each agent's capabilities

    def _wait(self, attempt: Attempt, error: ErrorInfo, duration: float) -> float | None:
        """The seconds before the next try, or None to give up."""
        is_spared = attempt.request.is_undoing
        throttle = None if is_spared else self._throttles.get(attempt.definition.name)
        if attempt.number >= self._attempts or (throttle and not throttle.allows(attempt)):
            return None
        if not self._is_worth_a_retry(attempt, error):
            return None
        backoff = min(self._delay * 2.0 ** min(attempt.number - 1, 64), self._max_delay)
        wait = max(retry_after(error), _jitter(backoff / 2, backoff))
        left = attempt.request.time_left()
        # A second hang must not take the last of the time, which a fallback needs.
        needed = wait + duration if error.code is ErrorCode.AGENT_TIMEOUT else wait
        if wait > self._max_delay or (left is not None and needed >= left):
            return None
        if self._timeouts or self._is_listed(error.exception):
            attempt.allow_repeat()
        return wait  # also for what may have run: the router refuses that, and says why

    def _is_worth_a_retry(self, attempt: Attempt, error: ErrorInfo) -> bool:
        if error.final or not is_agents_own(attempt, error):
            return False
        return is_transient(error) or self._is_listed(error.exception)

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

    def _warn_once(self, attempt: Attempt) -> None:
        """On a healthy request too, so that nobody finds it out in an outage."""
        agent, intent = attempt.definition.name, attempt.capability.intent
        with LOCK:
            warned = self._warned.setdefault(agent, set())
            if self._attempts == 1 or intent in warned:
                return
            warned.add(intent)
        log.warning("%s", self._undeclared(agent, intent), extra={"agent": agent})

    def _undeclared(self, agent: str, intent: str) -> str:
        lead = f"Agent {agent!r} declares no effects for {intent!r}"
        remedy = 'If twice is harmless, give it effects="repeatable".'
        if self._timeouts or self._on:
            return (
                f"{lead}, and {self!r} may do its work twice. {remedy} If not, give it "
                'effects="once", and a Retry without `timeouts` and `on`.'
            )
        return (
            f"{lead}, so {self!r} does not try it again after a timeout. {remedy} "
            'If not, say so with effects="once".'
        )

    def _forget(self, agent: str) -> None:
        self._warned.pop(agent, None)
        self._throttles.pop(agent, None)


def _exception_types(given: object) -> tuple[type[Exception], ...]:
    types = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    for each in types:
        if not (isinstance(each, type) and issubclass(each, Exception)):
            raise TypeError(f"on takes exception classes, such as [ConnectionError], not {each!r}.")
    return types
