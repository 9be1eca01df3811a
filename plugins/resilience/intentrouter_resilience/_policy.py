"""What the four plugins share: an intent pattern, a lock, and knowing their peers."""

import logging
import os
from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

from intentrouter import (
    AgentDefinition,
    AgentState,
    ConfigError,
    Intent,
    IntentRef,
    PluginError,
    Problem,
    Router,
    Topic,
    hookimpl,
)
from intentrouter.plugin_kit import IntentPattern, Lock, did_you_mean

Intents: TypeAlias = "str | Intent[Any, Any] | Topic[Any]"

log = logging.getLogger("intentrouter.resilience")

# For all that is counted in memory. It is never held during a call, a wait or a log line.
LOCK = Lock()
if hasattr(os, "register_at_fork"):  # a child must not inherit it from a thread that is gone
    _release = partial(LOCK.__exit__, None, None, None)
    os.register_at_fork(before=LOCK.__enter__, after_in_parent=_release, after_in_child=_release)


class Policy:
    """A plugin for the intents of one pattern. It acts through its router's `Group`."""

    _group_type: ClassVar["type[Group[Any]]"]

    def __init__(self, intents: Intents) -> None:
        if not isinstance(intents, str | Intent | Topic):
            raise TypeError(
                'intents must be one pattern, such as "llm.*", or one contract, not '
                f"{type(intents).__name__}. For several, give the policy several times."
            )
        self._pattern = IntentPattern(intents)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._pattern.text!r})"

    @hookimpl
    def intentrouter_setup(self, router: Router) -> None:
        if self._is_repeated_in(router):
            raise PluginError(f"{self!r} is given twice. Keep one.")
        group = self._group_in(router)
        self._prepare(group.policies if group else [])
        if group is None:
            router.add_plugin(group := self._group_type(router))
        group.policies = sorted([*group.policies, self], key=lambda each: each._pattern.rank)

    @hookimpl
    def intentrouter_started(self, router: Router) -> None:
        """A pattern that is near nothing may be for an agent that is registered later."""
        if slip := self._slip(_served(router)):
            raise ConfigError(slip)

    @hookimpl
    def intentrouter_check(self, router: Router) -> Iterator[Problem]:
        served = _served(router)
        if slip := self._slip(served):
            yield Problem(kind="unknown_setting", message=slip)
        elif not any(map(self._pattern.overlaps, served)):
            families = {f"{name.rpartition('.')[0]}.*" for name in served if "." in name}
            hint = did_you_mean(self._pattern.text, served | families)
            message = f"{self!r} matches nothing that is served.{hint}"
            yield Problem(kind="unknown_setting", message=message)

    def _slip(self, served: set[str]) -> str | None:
        meant = self._pattern.likely_meant(served)
        return meant and f"{self!r} matches nothing that is served. Did you mean {meant!r}?"

    def _prepare(self, others: list[Any]) -> None:
        """Raise if it cannot work, alone or beside the router's other policies of its kind."""

    def _forget(self, agent: str) -> None:
        """Drop what is known of an agent that has been unregistered."""

    def _group_in(self, router: Router) -> "Group[Any] | None":
        try:
            return router.find_plugin(self._group_type)
        except PluginError:
            return None

    def _is_repeated_in(self, router: Router) -> bool:
        group = self._group_in(router)
        return group is not None and any(map(self._repeats, group.policies))

    def _repeats(self, other: "Policy") -> bool:
        """Are both for the same intents, so that neither is the more specific?"""
        ours, theirs = self._pattern, other._pattern
        same_intents = ours.rank == theirs.rank and ours.overlaps(theirs.text)
        return same_intents and self._group_type is other._group_type


def _served(router: Router) -> set[str]:
    agents = router.agents.values()
    return {each.intent for agent in agents for each in agent.definition.capabilities}


P = TypeVar("P", bound=Policy)


class Group(Generic[P]):
    """One router's policies of a kind. It has the routing hooks, so their order cannot matter."""

    def __init__(self, router: Router) -> None:
        self.router = router
        self.policies: list[P] = []  # the most specific first

    @hookimpl
    def intentrouter_state_changed(self, definition: AgentDefinition, new: AgentState) -> None:
        if new is AgentState.TERMINATED and definition.name not in self.router.agents:
            with LOCK:
                for policy in self.policies:
                    policy._forget(definition.name)

    def most_specific(self, intent: IntentRef) -> P | None:
        for policy in self.policies:
            if policy._pattern.matches(intent):
                return policy
        return None
