"""From ranked candidates and routing options to the steps that a route takes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from .._values.conditions import Condition
from .._values.enums import RoutingStrategy
from .._values.intents import ANY, IntentRef, Pattern, pattern_names
from .._values.request import FAN_OUT, NO_ROUTING, RoutingOptions
from .bindings import Binding
from .conditions import ConditionIndex

Number = TypeVar("Number", int, float)


_CONCURRENT = frozenset({RoutingStrategy.GATHER, RoutingStrategy.PARALLEL})
_NARROWINGS_PER_BINDING = 4  # payloads can meet conditions in more ways than could be kept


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
    """The agents that serve one intent, best first, and the policy for it.

    `ruled_out` has the bindings whose conditions a payload has failed.
    """

    def __init__(
        self,
        ranked: Iterable[Binding],
        policy: RoutingOptions,
        conditions: ConditionIndex | None = None,
        ruled_out: Sequence[Binding] = (),
    ) -> None:
        self.ranked = tuple(ranked)
        self.conditions = conditions
        self.ruled_out = ruled_out
        self.by_name: dict[str, Binding] = {}
        for binding in self.ranked:
            self.by_name.setdefault(binding.agent, binding)
        self._all = tuple(self.by_name.values())
        self._regular = tuple(each for each in self._all if each.pattern.name != ANY) or self._all
        self._policy = policy
        self._usual_plan = self._plan(policy)
        self._narrowed: dict[frozenset[Condition], Candidates] = {}

    def meeting(self, met: frozenset[Condition]) -> "Candidates":
        """Those that are left for a payload which meets these conditions and no others."""
        narrowed = self._narrowed.get(met)
        if narrowed is None:
            left = [each for each in self.ranked if each.conditions <= met]
            ruled_out = [each for each in self.ranked if not each.conditions <= met]
            if len(self._narrowed) >= _NARROWINGS_PER_BINDING * len(self.ranked):
                self._narrowed = {}
            narrowed = self._narrowed[met] = Candidates(left, self._policy, None, ruled_out)
        return narrowed

    def plan(self, asked: RoutingOptions) -> Plan:
        if asked is NO_ROUTING:
            return self._usual_plan
        return self._plan(asked if self._policy is NO_ROUTING else _merged(asked, self._policy))

    def _plan(self, options: RoutingOptions) -> Plan:
        strategy = options.strategy or RoutingStrategy.DIRECT
        target = options.target_agent
        if not (self._all or self.ruled_out):
            return Plan(strategy, (), options)
        if options.fallback_agents:
            first = [target] if target else [each.agent for each in self._all[:1]]
            names = [*first, *options.fallback_agents]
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
