"""The metadata of a response: whose it is, when it ran, and what it has to do with undoing."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from time import perf_counter
from typing import Any

from .._values.enums import Effects
from .._values.envelope import IntentEnvelope
from .._values.mappings import EMPTY
from .._values.response import (
    AgentResponse,
    OutputType,
    ResponseMetadata,
    evolve_stamp,
    new_response_metadata,
)
from .isolation import copy_containers
from .steps import LiveStep, step_id


def new_stamp(
    envelope: IntentEnvelope,
    agent: str | None,
    path: tuple[str, ...],
    started: float,
    started_at: datetime | None = None,
    extra: Mapping[str, Any] = EMPTY,
    effects: Effects | None = None,
    output: OutputType | None = None,
) -> ResponseMetadata:
    """With the envelope's ids, for work that began at the `perf_counter` reading `started`."""
    ids, duration = envelope.metadata, perf_counter() - started
    return new_response_metadata(
        agent,
        envelope.intent,
        ids.request_id,
        ids.trace_id,
        ids.correlation_id,
        ids.causation_id,
        path,
        started_at or datetime.now(UTC) - timedelta(seconds=duration),
        duration,
        extra,
        effects,
        None,
        None,
        output,
        None,
    )


def marked(
    envelope: IntentEnvelope,
    undoes: AgentResponse | None,
    stamp: ResponseMetadata,
    answer: Any,
    lingers: bool = False,
) -> ResponseMetadata:
    """With the undo that the envelope's step has, and the step that it undoes."""
    undo = envelope.routing.undo
    if undo is None and undoes is None:
        return stamp
    live = undo and LiveStep(envelope, copy_containers(answer), lingers)
    undone = None if undoes is None else step_id(undoes)
    return evolve_stamp(stamp, undo=undo, undoes=undone, _step=live)
