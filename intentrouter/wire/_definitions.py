"""An agent's definition on the wire, less its Python types and functions."""

from collections.abc import Mapping
from typing import Any

from .._values.conditions import checked_when
from .._values.definition import AgentDefinition, Capability, Permission
from .._values.enums import ContextScope, Effects, PermissionLevel
from . import _readers as fields
from ._readers import VERSION, Record, present


def definition_form(definition: AgentDefinition) -> dict[str, Any]:
    return {
        "wireVersion": VERSION,  # `version` is the agent's own
        "name": definition.name,
        "capabilities": definition.capabilities,
        "version": definition.version,
        "description": definition.description,
        "kind": definition.kind,
        "nodeId": definition.node_id,
        "nodePriority": definition.node_priority,
        "contextScope": str(definition.context_scope),
        "permissions": definition.permissions,
        "emits": definition.emits and [str.__str__(each) for each in definition.emits],
        "feature": definition.feature,
        "timeout": definition.timeout,
        "maxConcurrency": definition.max_concurrency,
        "metadata": definition.metadata,
    }


def capability_form(capability: Capability) -> dict[str, Any]:
    effects = capability.effects and str(capability.effects)
    added = present(
        {
            "effects": effects,
            "isTopic": capability.is_topic or None,
            "when": capability.when,
            "examples": capability.examples,
        }
    )
    return {"intent": capability.intent, "description": capability.description, **added}


def permission_form(permission: Permission) -> dict[str, Any]:
    return {
        "name": permission.name,
        "level": str(permission.level),
        "description": permission.description,
        "category": permission.category,
        "constraints": permission.constraints,
        "hasValidator": permission.validate is not None,
    }


def _permission(has_validator: bool = False, **given: Any) -> Permission:
    return Permission(**given, validate=_refuse_everything if has_validator else None)


def _refuse_everything(params: Mapping[str, Any]) -> str:
    """Stands in for a `validate` that stayed behind, so that loading never widens a permission."""
    return (
        "This permission was loaded from JSON, which cannot carry its validate function. "
        "Check it where the agent is defined, or give it a validate here."
    )


_CAPABILITY = Record(
    Capability,
    required=["intent"],
    intent=fields.text,
    description=fields.text,
    effects=fields.parsed(Effects),
    is_topic=fields.flag,
    when=lambda value, message: checked_when(fields.mapping(value, message)),
    examples=fields.array(fields.text),
)
_PERMISSION = Record(
    _permission,
    required=["name"],
    name=fields.name,
    level=fields.parsed(PermissionLevel),
    description=fields.text,
    category=fields.text,
    constraints=fields.mapping,
    has_validator=fields.flag,
)
DEFINITION = Record(
    AgentDefinition,
    required=["name", "capabilities"],
    dropped=["wire_version"],
    name=fields.name,
    capabilities=fields.array(fields.shorthand(Capability, _CAPABILITY)),
    version=fields.version,
    description=fields.text,
    kind=fields.text,
    node_id=fields.text,
    node_priority=fields.whole_number,
    context_scope=fields.parsed(ContextScope),
    permissions=fields.array(fields.shorthand(Permission, _PERMISSION)),
    emits=fields.array(fields.text),
    feature=fields.name,
    timeout=fields.number,
    max_concurrency=fields.whole_number,
    metadata=fields.mapping,
)
