"""An `Idempotency-Key` of its own for each step below a keyed root, the same on every resend."""

import hashlib
import json
from collections.abc import Set
from typing import Any

from cattrs import Converter

from .._values.envelope import IntentEnvelope, evolve_envelope
from .._values.mappings import EMPTY, IDEMPOTENCY_KEY, is_idempotency_key, with_headers
from .._values.request import evolve_metadata


def key_of(envelope: IntentEnvelope) -> str | None:
    headers = envelope.metadata.headers
    if headers is not EMPTY:
        for name, value in headers.items():
            if is_idempotency_key(name) and value.strip():
                return value
    return None


def with_key_from(envelope: IntentEnvelope, *parts: object) -> IntentEnvelope:
    """A provider keeps these keys for days, so the way to derive them must never change."""
    context, ids = envelope.context, envelope.metadata
    key = _digest([context.tenant_id, context.project_id, context.user_id, *parts])
    headers = with_headers(ids.headers, {IDEMPOTENCY_KEY: key})
    return evolve_envelope(envelope, metadata=evolve_metadata(ids, headers=headers))


def fingerprint(envelope: IntentEnvelope, converter: Converter) -> str:
    """What a step asks for. It does not depend on the order of the steps, which threads change."""
    try:
        return _digest([str(envelope.intent), converter.unstructure(envelope.payload)])
    except Exception:  # its place among the steps for that intent tells it apart all the same
        return str(envelope.intent)


def _digest(data: object) -> str:
    text = json.dumps(data, sort_keys=True, default=_stand_in)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _stand_in(value: object) -> Any:
    # Not its `repr`, which may hold an address.
    return sorted(map(_digest, value)) if isinstance(value, Set) else type(value).__name__
