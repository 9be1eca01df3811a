"""What an agent needs from the router that holds it."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from .._values.definition import AgentDefinition
from .._values.enums import AgentState, ContextScope
from .._values.envelope import IntentEnvelope
from .._values.request import IntentContext
from .._values.response import AgentResponse
from .checkpoints import CheckpointStore

if TYPE_CHECKING:
    from cattrs import Converter

    from .registration import Registration
    from .tree import Attempt


class Settings(NamedTuple):
    """A router's checked arguments, with their defaults."""

    services: Mapping[Any, Any]
    has_feature: Callable[[str, IntentContext], bool] | None
    converter: "Converter | None"
    propagate: tuple[type[BaseException], ...]
    node_id: str | None = None
    environment: str | None = None
    studio_id: str | None = None
    max_depth: int = 32
    max_hops: int = 1000
    max_workers: int = 256
    max_scope: ContextScope = ContextScope.FULL
    strict: bool = False
    debug: bool = False


class Host(Protocol):
    id: str
    settings: Settings
    checkpoints: CheckpointStore
    worker_threads: set[int]
    register: Callable[..., None]  # `Router.register`

    def follow_up(self, envelope: IntentEnvelope, emitter: "Attempt") -> AgentResponse: ...

    def route(self, envelope: IntentEnvelope, *, only: "Registration") -> AgentResponse: ...

    def forwarded_headers(self, envelope: IntentEnvelope) -> Mapping[str, str]: ...

    def state_changed(
        self, definition: AgentDefinition, old: AgentState, new: AgentState
    ) -> None: ...
