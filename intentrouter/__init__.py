"""A synchronous intent router for applications with many agents."""

from importlib import import_module
from typing import TYPE_CHECKING

from . import _late_imports  # noqa: F401 (it sets a fork hook)
from ._agents.adapters import AgentProtocol, agent
from ._agents.base import BaseAgent
from ._agents.context import AgentContext, current_context
from ._dispatch.listener import Listener
from ._hooks.loading import PluginReport
from ._hooks.rules import hookimpl
from ._hosting.checkpoints import CheckpointStore
from ._payloads import json_schema, make_converter
from ._router.router import Router
from ._values.definition import AgentDefinition, Capability, Permission
from ._values.enums import (
    AgentState,
    ContextScope,
    ErrorCode,
    MessageRole,
    PermissionLevel,
    Priority,
    RoutingStrategy,
    ShutdownReason,
)
from ._values.envelope import IntentEnvelope
from ._values.errors import (
    AgentInitializationError,
    ConfigError,
    ErrorInfo,
    IntentError,
    IntentRouterError,
    LifecycleError,
    PluginError,
    RegistrationError,
    RequestAborted,
    UnrecoverableError,
    WireError,
)
from ._values.event import Event
from ._values.ids import AgentId
from ._values.intents import IntentRef
from ._values.request import (
    AgentMessage,
    IntentContext,
    IntentMetadata,
    RoutingMetadata,
    RoutingOptions,
)
from ._values.response import AgentResponse, ResponseMetadata, TokenUsage

__all__ = [
    "AgentContext",
    "AgentDefinition",
    "AgentId",
    "AgentInitializationError",
    "AgentMessage",
    "AgentProtocol",
    "AgentResponse",
    "AgentState",
    "BaseAgent",
    "Candidate",
    "Capability",
    "CheckpointStore",
    "ConfigError",
    "ContextScope",
    "ErrorCode",
    "ErrorInfo",
    "Event",
    "Explanation",
    "IntentContext",
    "IntentEnvelope",
    "IntentError",
    "IntentMetadata",
    "IntentRef",
    "IntentRouterError",
    "LifecycleError",
    "Listener",
    "MessageRole",
    "Permission",
    "PermissionLevel",
    "PluginError",
    "PluginReport",
    "Priority",
    "Problem",
    "RegistrationError",
    "RequestAborted",
    "ResponseMetadata",
    "Router",
    "RoutingMetadata",
    "RoutingOptions",
    "RoutingStrategy",
    "ShutdownReason",
    "Stream",
    "TokenUsage",
    "UnrecoverableError",
    "WireError",
    "agent",
    "current_context",
    "hookimpl",
    "json_schema",
    "make_converter",
]

# A host that only routes never uses these, so they load at their first use.
if TYPE_CHECKING:
    from ._matching.explain import Candidate, Explanation
    from ._router.check import Problem
    from ._router.stream import Stream
else:
    _LAZY = {
        "Candidate": "._matching.explain",
        "Explanation": "._matching.explain",
        "Problem": "._router.check",
        "Stream": "._router.stream",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_LAZY[name], __name__), name)

    def __dir__() -> list[str]:
        return [*globals(), *_LAZY]
