"""A small, synchronous intent router for applications with many agents."""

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
    UnrecoverableError,
    WireError,
)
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
    "AgentDefinition",
    "AgentId",
    "AgentInitializationError",
    "AgentMessage",
    "AgentResponse",
    "AgentState",
    "Capability",
    "ConfigError",
    "ContextScope",
    "ErrorCode",
    "ErrorInfo",
    "IntentContext",
    "IntentEnvelope",
    "IntentError",
    "IntentMetadata",
    "IntentRef",
    "IntentRouterError",
    "LifecycleError",
    "MessageRole",
    "Permission",
    "PermissionLevel",
    "PluginError",
    "Priority",
    "RegistrationError",
    "ResponseMetadata",
    "RoutingMetadata",
    "RoutingOptions",
    "RoutingStrategy",
    "ShutdownReason",
    "TokenUsage",
    "UnrecoverableError",
    "WireError",
]
