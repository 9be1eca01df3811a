"""What a router takes as an agent."""

from typing import Protocol, runtime_checkable

from .._values.definition import AgentDefinition
from .._values.envelope import IntentEnvelope
from .._values.response import AgentResponse


@runtime_checkable
class AgentProtocol(Protocol):
    """Any object like this is an agent. It may also have the lifecycle hooks of `BaseAgent`.

    It gets its context from `current_context()`.
    """

    @property
    def definition(self) -> AgentDefinition: ...

    def handle_intent(self, env: IntentEnvelope, /) -> AgentResponse: ...


class AsyncAgent:
    """What the agents of `intentrouter.aio` have in common, so that the core need not import it."""

    definition: AgentDefinition

    def _adapt(self) -> AgentProtocol:
        """The plain agent that a router calls in this one's place."""
        raise NotImplementedError


AnyAgent = AgentProtocol | AsyncAgent
