"""From ranked candidates and routing options to the steps that a route takes."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from math import inf
from typing import NamedTuple, TypeVar

import attrs

from .._values.conditions import Condition
from .._values.enums import ErrorCode, RoutingStrategy
from .._values.errors import ErrorInfo, RegistrationError
from .._values.intents import ANY, IntentRef, Pattern, pattern_names
from .._values.request import FAN_OUT, NO_ROUTING, RoutingOptions, evolve_routing
from .bindings import Binding
from .conditions import ConditionIndex

Number = TypeVar("Number", int, float)


_CONCURRENT = frozenset({RoutingStrategy.GATHER, RoutingStrategy.PARALLEL})
_LIMITS = ("timeout", "deadline", "max_hops")
_NARROWINGS_PER_BINDING = 4  # payloads can meet conditions in more ways than could be kept


class Plan:
    """A step is a binding, or the name of an agent that was asked for and does not serve."""

    def __init__(
        self,
        strategy: RoutingStrategy,
        steps: tuple[Binding | str, ...],
        options: RoutingOptions,
        ruled_out: Sequence[Binding] = (),
        is_topic: bool = False,
    ) -> None:
        self.is_topic = is_topic  # then it may have no steps
        self.strategy = strategy
        self.steps = steps
        self.options = options
        self.ruled_out = ruled_out  # by their conditions
        self.is_concurrent = strategy in _CONCURRENT
        self.is_race = len(steps) > 1 and strategy is RoutingStrategy.PARALLEL
        self.refusal: ErrorInfo | None = None
        self.undeclared: Sequence[Binding] = ()  # a fallback would stop at their first mishap
        if len(steps) > 1:
            self._weigh_effects([each for each in steps if isinstance(each, Binding)])

    def _weigh_effects(self, bindings: list[Binding]) -> None:
        once = [repr(each.agent) for each in bindings if each.is_once]
        if self.strategy is RoutingStrategy.FALLBACK:
            self.undeclared = [each for each in bindings[:-1] if each.capability.effects is None]
        elif self.strategy is RoutingStrategy.DIRECT and (tie := first_tie(bindings)):
            self.refusal = ErrorInfo(ErrorCode.ROUTING_ERROR, tie_in_words(*tie))
        elif self.strategy is RoutingStrategy.PARALLEL and once:
            remedy = _why_once(bindings) or (
                'If it may be done twice, give each effects="repeatable" or "none".'
            )
            self.refusal = ErrorInfo(
                ErrorCode.ROUTING_ERROR,
                f"A race runs every agent, and the work of {' and '.join(once)} must be done only "
                f'once. {remedy} Else use the strategy "fallback".',
            )


def first_tie(ranked: Sequence[Binding]) -> tuple[Binding, Binding] | None:
    """The first and one that ranks the same, where it matters which of them runs."""
    for other in takewhile(ranked[0].ties_with, ranked[1:]):
        if ranked[0].is_once or other.is_once:
            return ranked[0], other
    return None


def tie_in_words(one: Binding, other: Binding) -> str:
    return (
        f"Agents {one.agent!r} and {other.agent!r} serve {one.capability.intent!r} equally well, "
        "and only their names would choose. Give one a lower node_priority, or name it as "
        'target_agent. To run both, use the strategy "broadcast" or "gather". '
        f"{_why_once([one, other])}"
    ).rstrip()


def _why_once(bindings: Iterable[Binding]) -> str:
    return " ".join(filter(None, (each.why_once() for each in bindings)))


def undeclared_in_words(binding: Binding) -> str:
    return (
        f"Agent {binding.agent!r} declares no effects for {binding.capability.intent!r}, so after "
        "its timeout or exception the fallback tries no other agent. If another may do the same "
        'work, give it effects="repeatable". If not, say so with effects="once".'
    )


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
        best = tuple(self.by_name.values())
        # A catch-all serves only what nobody else does, unless it is named.
        self.regular = tuple(each for each in best if each.pattern.name != ANY) or best
        self._policy = policy
        self._is_topic = any(each.capability.is_topic for each in (*self.ranked, *ruled_out))
        self._usual_plan = self._topics_plan(NO_ROUTING) if self._is_topic else self._plan(policy)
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

    def plan(self, asked: RoutingOptions, as_topic: bool = False) -> Plan:
        """Its options may lack the sender's limits, which hold beside them."""
        if asked.strategy is asked.target_agent is None and (self._is_topic or not as_topic):
            return self._usual_plan
        if as_topic or self._is_topic:
            return self._topics_plan(asked)
        return self._plan(_merged(asked, self._policy))

    def _topics_plan(self, asked: RoutingOptions) -> Plan:
        """Every subscriber gets its turn, whatever a policy says, unless the sender chooses."""
        policy = self._policy
        if policy.strategy is not RoutingStrategy.GATHER:
            strategy = RoutingStrategy.BROADCAST
            policy = attrs.evolve(policy, strategy=strategy, target_agent=None, fallback_agents=())
        plan = self._plan(_merged(asked, policy))
        if plan.strategy not in FAN_OUT:
            return plan
        steps = tuple(each for each in self.regular if each.pattern.name != ANY)
        return Plan(plan.strategy, steps, plan.options, self.ruled_out, is_topic=True)

    def _plan(self, options: RoutingOptions) -> Plan:
        strategy = options.strategy or RoutingStrategy.DIRECT
        target = options.target_agent
        if not (self.ranked or self.ruled_out):
            return Plan(strategy, (), options)
        if target is None and not options.fallback_agents:
            return Plan(strategy, self.regular, options, self.ruled_out)
        regular = [each.agent for each in self.regular]
        names = [target] if target else regular[:1]
        if strategy is RoutingStrategy.FALLBACK:
            names += options.fallback_agents or regular
        steps = tuple(self.by_name.get(name, name) for name in dict.fromkeys(names))
        return Plan(strategy, steps, options, () if target else self.ruled_out)


def _merged(asked: RoutingOptions, policy: RoutingOptions) -> RoutingOptions:
    """The sender's strategy and agents win."""
    strategy = asked.strategy
    if strategy is None and not (asked.target_agent and policy.strategy in FAN_OUT):
        strategy = policy.strategy
    chained = strategy is RoutingStrategy.FALLBACK
    return evolve_routing(
        policy,
        strategy=strategy,
        target_agent=None if strategy in FAN_OUT else asked.target_agent or policy.target_agent,
        fallback_agents=asked.fallback_agents or (policy.fallback_agents if chained else ()),
    )


def with_limits(options: RoutingOptions, asked: RoutingOptions) -> RoutingOptions:
    """With the lesser of each two limits."""
    limits = {name: lesser(getattr(options, name), getattr(asked, name)) for name in _LIMITS}
    return evolve_routing(options, **limits)


def lesser(one: Number | None, other: Number | None) -> Number | None:
    """None is no limit, and so is `inf`."""
    return min((each for each in (one, other) if each is not None and each != inf), default=None)


class Policy(NamedTuple):
    text: str
    pattern: Pattern
    options: RoutingOptions


class Policies:
    """The router's `routes`, and below them all the plugins' `defaults`.

    Here an exact name with no version means all its versions.
    """

    def __init__(
        self, routes: Mapping[str, RoutingOptions], defaults: "Policies | None" = None
    ) -> None:
        self.routes = routes
        self.defaults = defaults
        for text, options in routes.items():
            if options.undo is not None:
                raise ValueError(f"The route {text!r} has an undo. Give it to the step's call().")
        self.all = [Policy(text, Pattern.parse(text, ANY), each) for text, each in routes.items()]
        self._by_name: dict[str, list[Policy]] = {}
        for policy in sorted(self.all, key=lambda each: (each.pattern.vagueness, each.text)):
            self._by_name.setdefault(policy.pattern.name, []).append(policy)

    def matching(self, intent: IntentRef) -> list[Policy]:
        """The most specific first."""
        names = pattern_names(intent.name) if self.all else ()
        named = (policy for name in names for policy in self._by_name.get(name, ()))
        own = [policy for policy in named if policy.pattern.matches(intent)]
        return own if self.defaults is None else own + self.defaults.matching(intent)

    def with_default(self, text: str, options: RoutingOptions) -> "Policies":
        defaults = {} if self.defaults is None else self.defaults.routes
        if defaults.get(text, options) != options:
            raise RegistrationError(f"{text!r} has another default route already. Give only one.")
        return Policies(self.routes, Policies({**defaults, text: options}))

    def options_for(self, intent: IntentRef) -> RoutingOptions:
        """Each limit, and the choice of agents, from the most specific policy that has it."""
        merged = NO_ROUTING
        for _, _, options in reversed(self.matching(intent)):
            chooses = options.strategy or options.target_agent
            limits = {
                name: getattr(merged if getattr(options, name) is None else options, name)
                for name in _LIMITS
            }
            merged = attrs.evolve(options if chooses else merged, **limits)
        return merged
