"""The instruments, and what is recorded on them."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from weakref import WeakKeyDictionary

from opentelemetry import metrics
from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation

from intentrouter import AgentDefinition, AgentResponse, AgentState, IntentRef, Router, TokenUsage

from ._attributes import OPERATION, is_waiting
from ._labels import PROVIDER, Labels

SCOPE = "intentrouter"
_SECONDS = (0.0001, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
_TOKENS = tuple(4**power for power in range(14))

# The SDK keeps only the first callback of a gauge, so that one has to see every router.
_watched: WeakKeyDictionary[Router, tuple[MeterProvider | None, ...]] = WeakKeyDictionary()


def is_watched(router: Router) -> bool:
    return router in _watched


class Metrics:
    def __init__(self, provider: MeterProvider | None, labels: Labels) -> None:
        self._provider = provider
        self._labels = labels
        meter = metrics.get_meter(SCOPE, meter_provider=provider)
        self._created = meter.create_counter("agents.created.total", "{agent}", "Agents started")
        meter.create_observable_gauge(
            "agents.state.current", [partial(_states, provider)], "{agent}", "Agents in each state"
        )
        self._duration = meter.create_histogram(
            "agents.request.duration",
            "s",
            "How long attempts took",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        self._successes = meter.create_counter(
            "agents.request.success", "{request}", "Attempts that succeeded"
        )
        self._failures = meter.create_counter(
            "agents.request.failure", "{request}", "Attempts that failed"
        )
        self._waits = meter.create_counter(
            "agents.request.waiting", "{request}", "Attempts that stopped to wait for a person"
        )
        self._retries = meter.create_counter(
            "agents.request.retry", "{request}", "Attempts that were an agent's second or later try"
        )
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage",
            "{token}",
            "Tokens that attempts used",
            explicit_bucket_boundaries_advisory=_TOKENS,
        )

    def watch(self, router: Router) -> None:
        _watched[router] = (*_watched.get(router, ()), self._provider)

    def unwatch(self, router: Router) -> None:
        _watched.pop(router, None)

    def count_start(self, definition: AgentDefinition) -> None:
        self._created.add(1, {"gen_ai.agent.name": definition.name})

    def count_attempt(
        self, intent: IntentRef, attempt: AgentResponse, *, is_retry: bool = False
    ) -> None:
        """An answer that no agent gave counts as an attempt, as it does in `walk()`."""
        attributes = self._attributes(intent, attempt.metadata.agent)
        if is_retry:
            self._retries.add(1, attributes)
        if attempt.error is None:
            self._successes.add(1, attributes)
        elif is_waiting(attempt):
            self._waits.add(1, attributes)
        else:
            attributes = {**attributes, "error.type": self._labels.error(attempt.error)}
            self._failures.add(1, attributes)
        self._duration.record(attempt.metadata.duration, attributes)

    def count_tokens(self, intent: IntentRef, agent: str | None, usage: TokenUsage | None) -> None:
        if usage is None:
            return
        attributes = self._attributes(intent, agent)
        attributes |= {"gen_ai.operation.name": OPERATION, PROVIDER: self._labels.provider(agent)}
        for kind, count in (("input", usage.input_tokens), ("output", usage.output_tokens)):
            self._tokens.record(count, {**attributes, "gen_ai.token.type": kind})

    def _attributes(self, intent: IntentRef, agent: str | None) -> dict[str, str]:
        attributes = {"intentrouter.capability": self._labels.capability(intent)}
        if agent is not None:
            attributes["gen_ai.agent.name"] = self._labels.agent(agent)
        return attributes


def _states(provider: MeterProvider | None, options: CallbackOptions) -> Iterator[Observation]:
    default = metrics.get_meter_provider()
    counts: Counter[AgentState] = Counter()
    for router, providers in _watched.copy().items():
        if any((each or default) is (provider or default) for each in providers):
            counts.update(agent.state for agent in router.agents.values())
    for state in AgentState:
        yield Observation(counts[state], {"intentrouter.agent.state": state.value})
