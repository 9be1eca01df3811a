"""A follow-up that brings a key of its own, and so is a durable request of its own."""

import uuid

import attrs

from intentrouter import Effects, ErrorInfo, IntentEnvelope, RoutingStrategy
from intentrouter.plugin_kit import Request

from .. import _errors as errors
from .keys import read_key


def own_key(request: Request) -> str | ErrorInfo | None:
    return read_key(request.envelope.metadata.headers) if request.has_own_key else None


def barred(request: Request) -> ErrorInfo | None:
    """A root is out of reach of the router's guard against effects beneath a guess or a race."""
    attempt = request.emitter
    while attempt is not None:
        is_race = attempt.request.strategy is RoutingStrategy.PARALLEL
        if is_race or attempt.capability.effects is Effects.NONE:
            return errors.key_beneath(attempt.definition.name)
        attempt = attempt.request.emitter
    return None


def as_root(request: Request) -> IntentEnvelope:
    """With ids of its own, since the follow-up stays a step of its sender."""
    envelope = request.envelope
    ids = attrs.evolve(envelope.metadata, request_id=uuid.uuid4().hex)
    return attrs.evolve(envelope, metadata=ids)
