"""The index from intents to the agents that serve them."""

from bisect import bisect, bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

from cattrs import Converter

from .._locks import Lock
from .._values.conditions import Condition
from .._values.contracts import Contract
from .._values.enums import ErrorCode, RoutingStrategy
from .._values.envelope import IntentEnvelope
from .._values.errors import ErrorInfo, RegistrationError
from .._values.intents import ANY, IntentRef, Pattern, covers, pattern_names
from .._values.request import NO_ROUTING
from .._values.text import did_you_mean, nearest, quoted
from .bindings import Binding, Builders
from .conditions import NO_PAYLOAD, ConditionIndex
from .plans import Candidates, Plan, Policies

_SPARE_CACHE_ENTRIES = 1024
_RANK = attrgetter("rank")


class Table:
    def __init__(self, policies: Policies, converter: Converter) -> None:
        self.policies = policies
        self._converter = converter
        self._bindings: dict[str, dict[Binding, None]] = {}  # by pattern name; each an ordered set
        self._builders: dict[Contract[Any, Any], Builders] = {}
        self.missing: dict[str, ErrorInfo] = {}  # by stand-in. It is replaced, and never edited
        self._forget_answers()
        self.forget_threads()

    def forget_threads(self) -> None:
        self._lock = Lock()

    def _forget_answers(self) -> None:
        self._cache: dict[str, Candidates] = {}
        self._sorted: dict[Callable[[str], str], list[str]] = {}

    def use_policies(self, policies: Policies) -> None:
        with self._lock:
            self.policies = policies
            self._forget_answers()

    def expect_agreement(self, bindings: Iterable[Binding]) -> None:
        """Raises `RegistrationError` if a contract differs from another of its name and version."""
        for new in bindings:
            if (contract := new.capability.contract) is None:
                continue
            with self._lock:
                others = self._bindings.get(new.pattern.name, ())
                same = (each for each in others if each.capability.contract == contract.ref)
                old = next(same, None)  # those that are here agree with each other
            if (
                old
                and old.capability.contract
                and (term := contract.disagreement(old.capability.contract))
            ):
                raise RegistrationError(
                    f"Agents {old.agent!r} and {new.agent!r} have contracts for {str(contract)!r} "
                    f"that disagree about {term}. Import one contract in both, or give the new one "
                    f"another version, as in '{contract.name}@2.0'."
                )

    def builders(self, contract: Contract[Any, Any]) -> Builders:
        builders = self._builders.get(contract)
        if builders is None:
            if len(self._builders) >= _SPARE_CACHE_ENTRIES:  # a host may make them without end
                self._builders = {}
            builders = self._builders[contract] = Builders(contract, self._converter)
        return builders

    def add(self, bindings: Iterable[Binding]) -> None:
        with self._lock:
            for binding in bindings:
                self._bindings.setdefault(binding.pattern.name, {})[binding] = None
            self._forget_answers()

    def remove(self, bindings: Iterable[Binding]) -> None:
        with self._lock:
            for binding in bindings:
                same_name = self._bindings.get(binding.pattern.name, {})
                same_name.pop(binding, None)
                if not same_name:
                    self._bindings.pop(binding.pattern.name, None)
            self._forget_answers()

    def note_missing(self, stand_in: str, error: ErrorInfo | None) -> None:
        with self._lock:
            others = {name: each for name, each in self.missing.items() if name != stand_in}
            self.missing = others if error is None else {**others, stand_in: error}

    def candidates(self, intent: IntentRef, payload: Any = NO_PAYLOAD) -> Candidates:
        """Those whose conditions the payload meets. With no payload, none is ruled out."""
        found = self._cache.get(intent._text) or self._match(intent)
        if found.conditions is None or payload is NO_PAYLOAD:
            return found
        return found.meeting(found.conditions.met_by(payload))

    def _match(self, intent: IntentRef) -> Candidates:
        with self._lock:
            policy = self.policies.options_for(intent)
            serving = [each for each in self._named(intent) if each.pattern.matches(intent)]
            candidates = Candidates(
                sorted(serving, key=_RANK),
                policy,
                self._index(serving) if any(each.conditions for each in serving) else None,
            )
            if serving:  # callers can invent unknown names without end
                if len(self._cache) >= 2 * len(self._bindings) + _SPARE_CACHE_ENTRIES:
                    self._cache = {}
                self._cache[intent._text] = candidates
            return candidates

    def _named(self, intent: IntentRef) -> list[Binding]:
        """The offers for the intent's name, in any version."""
        with self._lock:
            names = pattern_names(intent.name)
            return [binding for name in names for binding in self._bindings.get(name, ())]

    def plan_for(self, agent: str, bindings: Iterable[Binding], envelope: IntentEnvelope) -> Plan:
        """The plan for a direct call of one agent, which no policy changes."""
        matching = [each for each in bindings if each.pattern.matches(envelope.intent)]
        met = self.conditions_met(matching, envelope.payload)
        matching = [each for each in matching if each.conditions <= met]
        step = min(matching, key=_RANK) if matching else agent
        return Plan(RoutingStrategy.DIRECT, (step,), NO_ROUTING)

    def conditions_met(self, bindings: Iterable[Binding], payload: Any) -> frozenset[Condition]:
        return self._index(bindings).met_by(payload)

    def _index(self, bindings: Iterable[Binding]) -> ConditionIndex:
        return ConditionIndex(
            (one for each in bindings for one in each.conditions), self._converter
        )

    def misrouted(
        self, chosen: Binding, ruled_out: Sequence[Binding], built: Any
    ) -> ErrorInfo | None:
        """Has `input=` made a value that an agent of higher rank asks for, as True from "true"?"""
        rivals = [each for each in ruled_out if each.rank < chosen.rank]
        met = self.conditions_met(rivals, built)
        for rival in rivals:
            if rival.conditions <= met:
                paths = ", ".join(sorted(quoted(each.path) for each in rival.conditions))
                return ErrorInfo(
                    ErrorCode.VALIDATION_ERROR,
                    f"As agent {chosen.agent!r} reads it, the payload meets the condition of agent "
                    f"{rival.agent!r}, but not as it was sent. Send {paths} in the very form that "
                    "the condition names, and do not leave it to a default.",
                )
        return None

    def patterns(self) -> set[Pattern]:
        with self._lock:
            return {each.pattern for bindings in self._bindings.values() for each in bindings}

    def hint(self, pattern: Pattern) -> str:
        """A sentence to end a message about a pattern that nothing serves."""
        versions = {each.capability.intent for each in self.overlapping(Pattern(pattern.name, ANY))}
        close = sorted(versions) or self.misspelling_of(pattern.name)
        return f" Did you mean {close[0]!r}?" if close else ""

    def overlapping(self, pattern: Pattern) -> Iterator[Binding]:
        """The bindings that serve some intent which `pattern` matches."""
        for name in self._names_overlapping(pattern.name):
            for binding in self._bindings.get(name, {}).copy():
                if binding.pattern.overlaps(pattern):
                    yield binding

    def _names_overlapping(self, name: str) -> Iterator[str]:
        yield from dict.fromkeys(pattern_names(name))
        if name.endswith(ANY):  # the names under a prefix sort next to each other
            names, prefix = self._sorted_names(str), name.removesuffix(ANY)
            for at in range(bisect_left(names, prefix), len(names)):
                if not names[at].startswith(prefix):
                    break
                if names[at] != name:
                    yield names[at]

    def _sorted_names(self, key: Callable[[str], str]) -> list[str]:
        with self._lock:
            if key not in self._sorted:
                self._sorted[key] = sorted(self._bindings, key=key)
            return self._sorted[key]

    def other_versions(self, intent: IntentRef) -> list[str]:
        patterns = {binding.pattern for binding in self._named(intent)}
        others = {each.version for each in patterns if not each.matches(intent)}
        return [f"{intent.name}@{version}" for version in sorted(others)]

    def near_misses(self, name: str, count: int, likeness: float = 0.6) -> list[str]:
        with self._lock:
            names = list(self._bindings)
        return _nearest_patterns(name, names, count, likeness)

    def misspelling_of(self, name: str) -> list[str]:
        """At most one name, found in a time that hardly grows with the table."""
        return _nearest_patterns(name, self._neighbours(name), 1)

    def not_served(self, envelope: IntentEnvelope, agent: str) -> ErrorInfo:
        intent = envelope.intent
        if own := [each for each in self.candidates(intent).ranked if each.agent == agent]:
            lead = f"Agent {agent!r} does not serve {str(intent)!r} for this payload"
            return self._unmet(ErrorCode.ROUTING_ERROR, lead, own, envelope.payload)
        hint = did_you_mean(agent, self.candidates(intent).by_name)
        message = f"No agent named {agent!r} serves {str(intent)!r}.{hint}"
        return ErrorInfo(ErrorCode.ROUTING_ERROR, message)

    def not_found(self, envelope: IntentEnvelope) -> ErrorInfo:
        intent = envelope.intent
        if ruled_out := self.candidates(intent, envelope.payload).ruled_out:
            lead = f"No agent serves {str(intent)!r} for this payload"
            return self._unmet(ErrorCode.CAPABILITY_NOT_FOUND, lead, ruled_out, envelope.payload)
        versions = self.other_versions(intent)
        if versions:
            advice = f"It is served as {', '.join(versions[:10])}."
        elif close := self.misspelling_of(intent.name):
            advice = f"Did you mean {close[0]!r}?"
        else:
            advice = "Register an agent for it, or load the plugin that has one."
        message = f"No agent serves {str(intent)!r}. {advice}"
        return ErrorInfo(ErrorCode.CAPABILITY_NOT_FOUND, message)

    def _unmet(
        self, code: ErrorCode, lead: str, bindings: Sequence[Binding], payload: Any
    ) -> ErrorInfo:
        """It names paths and no values: a payload's may be secret, and so may a condition's."""
        met = self.conditions_met(bindings, payload)
        paths = sorted({one.path for each in bindings for one in each.conditions - met})
        listed = ", ".join(map(quoted, paths[:10])) + (" and more" if paths[10:] else "")
        message = f"{lead}, which fails a condition on {listed}. Ask explain() with the payload."
        return ErrorInfo(code, message, details={"paths": paths})

    def _neighbours(self, name: str) -> list[str]:
        """Where to look for a misspelt name without comparing it to every other.

        A slip leaves the name's start or its end whole, so the right one sorts next to it,
        forwards or backwards.
        """
        close = []
        for key in (str.lower, _backwards):
            names = self._sorted_names(key)
            at = bisect(names, key(name), key=key)
            close += names[max(0, at - 2) : at + 2]
        return close


def _backwards(name: str) -> str:
    return name.lower()[::-1]


def _nearest_patterns(
    name: str, patterns: list[str], count: int, likeness: float = 0.6
) -> list[str]:
    """A prefix is compared with the name's own start, so that `biling.pay` finds `billing.*`."""
    exact = [each for each in patterns if not each.endswith(ANY) and each != name]
    close = nearest(name, exact, count, likeness)
    for prefix in sorted({each for each in patterns if each.endswith(".*")}):
        start = ".".join(name.split(".")[: prefix.count(".")])
        if not covers(prefix, name) and nearest(start, [prefix.removesuffix(".*")], 1, likeness):
            close.append(prefix)
    return close[:count]
