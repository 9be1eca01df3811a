"""What an agent declares about itself."""

from collections.abc import Callable, Iterable, Mapping
from math import inf
from typing import Any

import attrs
from attrs import field

from . import checks
from .conditions import checked_when, conditions_of
from .contracts import Contract, Name, News, TopicName, as_examples
from .enums import MAY_REPEAT, ContextScope, Effects, PermissionLevel, as_effects
from .intents import ANY, pattern_text
from .mappings import EMPTY, read_only
from .validators import TEXT, TEXT_OR_NONE, is_a, whole_number

Validate = Callable[[Mapping[str, Any]], str | None]


def _pattern(value: Name) -> Any:
    """Lets a contract through, for `__attrs_post_init__` to take apart."""
    return value if isinstance(value, Contract) else pattern_text("A capability", value)


@attrs.frozen
class Capability:
    """An intent or pattern that an agent serves, with the types of what it takes and gives.

    `effects` says whether its work may be done twice. Left out, it counts as `once`.
    `when` maps dotted paths in the payload to the value, or list of values, that each must have.
    `examples` are things that a person might say to mean the intent. Given a contract,
    it takes these from that contract.

    In `when`, a path through a list matches if any item does, and two entries may be met by
    different items. There are no indexes or wildcards, and no keys with a dot in them. Conditions
    read the payload before it is converted. If converting it then meets the condition of a
    higher-ranked agent, the request fails with `VALIDATION_ERROR`.

    Unknown keys in a payload are ignored, unless one looks like a typo for a field that was left
    out. `forbid_extra` refuses them all.
    """

    intent: str = field(converter=_pattern)
    input: Any = field(default=None, kw_only=True)
    output: Any = field(default=None, kw_only=True)
    effects: Effects | None = field(default=None, kw_only=True, converter=as_effects)
    forbid_extra: bool = field(default=False, kw_only=True, validator=is_a(bool))
    description: str = field(default="", kw_only=True, validator=TEXT)
    when: Mapping[str, Any] = field(
        default=EMPTY, kw_only=True, converter=checked_when, eq=conditions_of
    )
    examples: tuple[str, ...] = field(default=(), kw_only=True, converter=as_examples)
    is_topic: bool = field(default=False, kw_only=True, validator=is_a(bool))
    contract: Contract[Any, Any] | None = field(default=None, kw_only=True, repr=False)

    def __attrs_post_init__(self) -> None:
        if isinstance(self.intent, Contract):
            self._take_terms(self.intent)
        if self.examples and ANY in self.intent:
            raise ValueError(
                f"examples mean one exact intent, and {self.intent!r} is a pattern. "
                "Give them to a Capability with the intent's whole name."
            )
        if self.forbid_extra and self.input is self.output is None:
            raise ValueError("forbid_extra needs a type to check against. Give input= or output=.")

    def _take_terms(self, contract: Contract[Any, Any]) -> None:
        if self.input is not None or self.output is not None:
            raise ValueError(f"{contract!r} gives the types. Drop input= and output=.")
        terms = {
            "intent": str(contract),
            "contract": contract,
            "is_topic": contract.is_topic,
            "input": None if contract.takes_nothing else contract.input,
            "output": None if contract.is_topic else contract.output,
            "effects": self.effects or contract.declared_effects,
            "forbid_extra": self.forbid_extra or contract.forbid_extra,
            "description": self.description or contract.description or "",
            "examples": self.examples or contract.examples,
        }
        for name, value in terms.items():
            object.__setattr__(self, name, value)

    @property
    def may_repeat(self) -> bool:
        return self.effects in MAY_REPEAT


def _permission_name(value: str) -> str:
    return checks.name("A permission's name", value)


def _level(value: PermissionLevel | str) -> PermissionLevel:
    return PermissionLevel(value)


def _constraints(value: Mapping[str, Any] | None) -> Mapping[str, Any]:
    constraints = checks.mapping("constraints", value)
    if "resources" not in constraints:
        return constraints
    # With a string here, `in` would allow every substring of it.
    listed = checks.instances("constraints['resources']", constraints["resources"], str)
    return read_only({**constraints, "resources": list(listed)})


def _validate(value: Validate | None) -> Validate | None:
    return None if value is None else checks.synchronous("validate", value)


@attrs.frozen
class Permission:
    """Something an agent may do. `validate(params)` returns why not, or None to allow it.

    `constraints["resources"]`, if given, lists the values that the parameter `resource` may have.
    Any other constraint needs a `validate` to enforce it. `level` and `category` are only for your
    hooks to read.
    """

    name: str = field(converter=_permission_name)
    level: PermissionLevel = field(default=PermissionLevel.READ, kw_only=True, converter=_level)
    description: str = field(default="", kw_only=True, validator=TEXT)
    category: str = field(default="", kw_only=True, validator=TEXT)
    constraints: Mapping[str, Any] = field(default=EMPTY, kw_only=True, converter=_constraints)
    validate: Validate | None = field(default=None, kw_only=True, converter=_validate)


def _agent_name(value: str) -> str:
    return checks.name("An agent's name", value)


def _capabilities(values: Iterable[Capability | Name]) -> tuple[Capability, ...]:
    def capability(what: str, value: object) -> Capability:
        if isinstance(value, Capability):
            return value
        return Capability(value if isinstance(value, Contract) else pattern_text(what, value))

    return checks.sequence("capabilities", values, capability)


def _scope(value: ContextScope | str) -> ContextScope:
    return ContextScope(value)


def _permissions(values: Iterable[Permission | str]) -> tuple[Permission, ...]:
    def permission(what: str, value: object) -> Permission:
        return value if isinstance(value, Permission) else Permission(checks.name(what, value))

    return checks.sequence("permissions", values, permission)


def _emits(values: Iterable[Name] | None) -> tuple[str, ...] | None:
    def emitted(what: str, value: object) -> str:
        text = pattern_text(what, value)
        return TopicName(text) if isinstance(value, News | TopicName) else text

    return None if values is None else checks.sequence("emits", values, emitted)


def _feature(value: str | None) -> str | None:
    return checks.optional_name("feature", value)


def _metadata(value: Mapping[str, Any] | None) -> Mapping[str, Any]:
    return checks.mapping("metadata", value)


@attrs.frozen
class AgentDefinition:
    """All that the router knows of an agent: what it serves, how it ranks, what it may do.

    - `name` is unique in a router, with up to 200 characters and no spaces.
    - `capabilities` are the intents and patterns that it serves. A `Capability` adds types, effects
      and conditions.
    - `node_id` and `node_priority` rank it among agents that match equally well. A local agent goes
      before a remote one, and then the lower priority goes first.
    - `emits`, if given, lists the only intents or patterns that it may send. Any other follow-up is
      `UNAUTHORIZED`.
    - `context_scope`, `permissions` and `feature` are its guards.
    - `timeout` is the seconds for one attempt.
    - `max_concurrency` is the most calls at once. One more gets `AGENT_BUSY`, and does not wait.
    - `version`, `description`, `kind` and `metadata` are for people and plugins to read.
    """

    name: str = field(converter=_agent_name)
    capabilities: tuple[Capability, ...] = field(converter=_capabilities)
    version: str = field(default="1.0", kw_only=True, validator=TEXT)
    description: str = field(default="", kw_only=True, validator=TEXT)
    kind: str = field(default="", kw_only=True, validator=TEXT)
    node_id: str | None = field(default=None, kw_only=True, validator=TEXT_OR_NONE)
    node_priority: int = field(default=100, kw_only=True, validator=whole_number(-inf))
    context_scope: ContextScope = field(
        default=ContextScope.STANDARD, kw_only=True, converter=_scope
    )
    permissions: tuple[Permission, ...] = field(default=(), kw_only=True, converter=_permissions)
    emits: tuple[str, ...] | None = field(default=None, kw_only=True, converter=_emits)
    feature: str | None = field(default=None, kw_only=True, converter=_feature)
    timeout: float | None = field(default=None, kw_only=True, converter=checks.timeout)
    max_concurrency: int | None = field(
        default=None, kw_only=True, validator=whole_number(1, or_none=True)
    )
    metadata: Mapping[str, Any] = field(default=EMPTY, kw_only=True, converter=_metadata)
