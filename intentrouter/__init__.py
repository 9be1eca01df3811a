"""A synchronous intent router for applications with many agents."""

from ._agents.base import BaseAgent
from ._agents.context import AgentContext, current_context
from ._agents.functions import agent
from ._agents.protocol import AgentProtocol
from ._contracts.declaring import Intent, Topic
from ._dispatch.listener import Listener
from ._dispatch.services import per_request
from ._hooks.loading import PluginReport
from ._hooks.rules import hookimpl
from ._hosting.checkpoints import CheckpointStore
from ._matching.explain import Candidate, Explanation
from ._payloads import json_schema, make_converter
from ._router.router import Router
from ._router.stream import Stream
from ._values.definition import AgentDefinition, Capability, Permission
from ._values.enums import (
    AgentState,
    ContextScope,
    Effects,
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
from ._values.problem import Problem
from ._values.request import (
    AgentMessage,
    IntentContext,
    IntentMetadata,
    RoutingMetadata,
    RoutingOptions,
)
from ._values.response import AgentResponse, IntentError, ResponseMetadata, TokenUsage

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
    "Effects",
    "ErrorCode",
    "ErrorInfo",
    "Event",
    "Explanation",
    "Intent",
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
    "Topic",
    "UnrecoverableError",
    "WireError",
    "agent",
    "current_context",
    "hookimpl",
    "json_schema",
    "make_converter",
    "per_request",
]
