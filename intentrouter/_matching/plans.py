"""From ranked candidates and routing options to the steps that a route takes."""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from .._values.enums import RoutingStrategy
from .._values.intents import ANY, IntentRef, Pattern, pattern_names
from .._values.request import FAN_OUT, NO_ROUTING, RoutingOptions
from .bindings import Binding

Number = TypeVar("Number", int, float)


_CONCURRENT = frozenset({RoutingStrategy.GATHER, RoutingStrategy.PARALLEL})


class Plan:
    """A step is a binding, or the name of an agent that was asked for and does not serve."""

    def __init__(
        self, strategy: RoutingStrategy, steps: tuple[Binding | str, ...], options: RoutingOptions
    ) -> None:
        self.strategy = strategy
        self.is_concurrent = strategy in _CONCURRENT
        self.steps = steps
        self.options = options


class Candidates:
    """The agents that serve one intent, best first, and the policy for it."""

    def __init__(self, ranked: list[Binding], policy: RoutingOptions) -> None:
        self.by_name = {binding.agent: binding for binding in ranked}
        self._all = tuple(ranked)
        self._regular = (
            tuple(binding for binding in ranked if binding.pattern.name != ANY) or self._all
        )
        self._policy = policy
        self._usual_plan = self._plan(policy)

    def plan(self, asked: RoutingOptions) -> Plan:
        if asked is NO_ROUTING:
            return self._usual_plan
        return self._plan(asked if self._policy is NO_ROUTING else _merged(asked, self._policy))

    def _plan(self, options: RoutingOptions) -> Plan:
        strategy = options.strategy or RoutingStrategy.DIRECT
        target = options.target_agent
        if not self._all:
            return Plan(strategy, (), options)
        if options.fallback_agents:
            names = [target or self._all[0].agent, *options.fallback_agents]
        elif target is not None:
            names = [target, *self.by_name] if strategy is RoutingStrategy.FALLBACK else [target]
        else:
            steps = self._all if strategy is RoutingStrategy.FALLBACK else self._regular
            return Plan(strategy, steps, options)
        named = tuple(self.by_name.get(name, name) for name in dict.fromkeys(names))
        return Plan(strategy, named, options)


def _merged(asked: RoutingOptions, policy: RoutingOptions) -> RoutingOptions:
    """The envelope's strategy and agents win; of two limits, the lesser."""
    strategy = asked.strategy
    if strategy is None and not (asked.target_agent and policy.strategy in FAN_OUT):
        strategy = policy.strategy
    chained = strategy is RoutingStrategy.FALLBACK
    return RoutingOptions(
        strategy=strategy,
        target_agent=None if strategy in FAN_OUT else asked.target_agent or policy.target_agent,
        fallback_agents=asked.fallback_agents or (policy.fallback_agents if chained else ()),
        timeout=lesser(asked.timeout, policy.timeout),
        deadline=lesser(asked.deadline, policy.deadline),
        max_hops=lesser(asked.max_hops, policy.max_hops),
    )


def lesser(one: Number | None, other: Number | None) -> Number | None:
    return other if one is None else one if other is None else min(one, other)


class Policy(NamedTuple):
    text: str
    pattern: Pattern
    options: RoutingOptions


class Policies:
    """The router's `routes`. Here an exact name with no version means all its versions."""

    def __init__(self, routes: Mapping[str, RoutingOptions]) -> None:
        self.all = [Policy(text, Pattern.parse(text, ANY), each) for text, each in routes.items()]
        self._by_name: dict[str, list[Policy]] = {}
        for policy in sorted(self.all, key=lambda each: (each.pattern.vagueness, each.text)):
            self._by_name.setdefault(policy.pattern.name, []).append(policy)

    def find(self, intent: IntentRef) -> Policy | None:
        for name in pattern_names(intent.name) if self.all else ():
            for policy in self._by_name.get(name, ()):
                if policy.pattern.matches(intent):
                    return policy
        return None
