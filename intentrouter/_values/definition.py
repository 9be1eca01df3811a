"""What an agent declares about itself."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs

from . import checks
from .enums import ContextScope, PermissionLevel
from .intents import IntentRef, pattern_text
from .mappings import read_only
from .slots import fill
from .value import Value


@attrs.frozen(init=False, eq=False, repr=False)
class Capability(Value):
    """An intent or pattern that an agent serves, with the types of what it takes and gives."""

    intent: str
    input: Any
    output: Any
    forbid_extra: bool
    description: str

    def __init__(
        self,
        intent: str | IntentRef,
        *,
        input: Any = None,
        output: Any = None,
        forbid_extra: bool = False,
        description: str = "",
    ) -> None:
        if checks.instance("forbid_extra", forbid_extra, bool) and input is output is None:
            raise ValueError("forbid_extra needs a type to check against. Give input= or output=.")
        fill(
            self,
            intent=pattern_text("A capability", intent),
            input=input,
            output=output,
            forbid_extra=forbid_extra,
            description=checks.instance("description", description, str),
        )


@attrs.frozen(init=False, eq=False, repr=False)
class Permission(Value):
    """Something an agent may do. `validate(params)` returns why not, or None to allow it."""

    name: str
    level: PermissionLevel
    description: str
    category: str
    constraints: Mapping[str, Any]
    validate: Callable[[Mapping[str, Any]], str | None] | None

    def __init__(
        self,
        name: str,
        *,
        level: PermissionLevel | str = PermissionLevel.READ,
        description: str = "",
        category: str = "",
        constraints: Mapping[str, Any] | None = None,
        validate: Callable[[Mapping[str, Any]], str | None] | None = None,
    ) -> None:
        constraints = checks.mapping("constraints", constraints)
        if "resources" in constraints:
            # With a string here, `in` would allow every substring of it.
            listed = checks.instances("constraints['resources']", constraints["resources"], str)
            constraints = read_only({**constraints, "resources": list(listed)})
        fill(
            self,
            name=checks.name("A permission's name", name),
            level=PermissionLevel(level),
            description=checks.instance("description", description, str),
            category=checks.instance("category", category, str),
            constraints=constraints,
            validate=None if validate is None else checks.synchronous("validate", validate),
        )


@attrs.frozen(init=False, eq=False, repr=False)
class AgentDefinition(Value):
    """All that the router knows of an agent: what it serves, how it ranks, what it may do."""

    name: str
    capabilities: tuple[Capability, ...]
    version: str
    description: str
    kind: str
    node_id: str | None
    node_priority: int
    context_scope: ContextScope
    permissions: tuple[Permission, ...]
    emits: tuple[str, ...] | None
    feature: str | None
    timeout: float | None
    max_concurrency: int | None
    metadata: Mapping[str, Any]

    def __init__(
        self,
        name: str,
        capabilities: Iterable[Capability | str | IntentRef],
        *,
        version: str = "1.0",
        description: str = "",
        kind: str = "",
        node_id: str | None = None,
        node_priority: int = 100,
        context_scope: ContextScope | str = ContextScope.STANDARD,
        permissions: Iterable[Permission | str] = (),
        emits: Iterable[str | IntentRef] | None = None,
        feature: str | None = None,
        timeout: float | None = None,
        max_concurrency: int | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        if max_concurrency is not None:
            checks.integer("max_concurrency", max_concurrency, 1)
        fill(
            self,
            name=checks.name("An agent's name", name),
            capabilities=checks.sequence("capabilities", capabilities, _capability),
            version=checks.instance("version", version, str),
            description=checks.instance("description", description, str),
            kind=checks.instance("kind", kind, str),
            node_id=checks.optional("node_id", node_id, str),
            node_priority=checks.integer("node_priority", node_priority),
            context_scope=ContextScope(context_scope),
            permissions=checks.sequence("permissions", permissions, _permission),
            emits=None if emits is None else checks.sequence("emits", emits, pattern_text),
            feature=checks.optional_name("feature", feature),
            timeout=None if timeout is None else checks.seconds("timeout", timeout),
            max_concurrency=max_concurrency,
            metadata=checks.mapping("metadata", metadata),
        )


def _capability(what: str, value: object) -> Capability:
    return value if isinstance(value, Capability) else Capability(pattern_text(what, value))


def _permission(what: str, value: object) -> Permission:
    return value if isinstance(value, Permission) else Permission(checks.name(what, value))
