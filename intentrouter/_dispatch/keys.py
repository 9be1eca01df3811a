"""An `Idempotency-Key` of its own for each step below a keyed root, the same on every resend."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Set
from datetime import timedelta
from ipaddress import IPv4Address, IPv6Address
from numbers import Number
from typing import Any

from cattrs import Converter

from .._values.envelope import IntentEnvelope, evolve_envelope
from .._values.intents import IntentRef
from .._values.mappings import EMPTY, IDEMPOTENCY_KEY, is_idempotency_key, with_headers
from .._values.request import evolve_metadata

_FALLBACK_OF = "Intentrouter-Fallback-Of"


def key_of(envelope: IntentEnvelope) -> str | None:
    headers = envelope.metadata.headers
    if headers is not EMPTY:
        for name, value in headers.items():
            if is_idempotency_key(name) and value.strip():
                return value
    return None


def owner_of(envelope: IntentEnvelope) -> tuple[str | None, ...]:
    context = envelope.context
    return context.tenant_id, context.project_id, context.user_id


def fallback_header(own: str, shared: str, undone: Iterable[IntentRef]) -> dict[str, str]:
    """For a proxy's call: the key of its whole fallback, and the steps that must not share it.

    Follow-ups inherit headers, so it also names the call's `own` key, for which alone it holds.
    """
    exempt = ",".join(sorted(_digest(str(each)) for each in undone))
    return {_FALLBACK_OF: f"{_digest(own)}:{exempt}:{shared}"}


def fallbacks_key(envelope: IntentEnvelope, own: str, step: IntentRef) -> str | None:
    """The key that a `fallback_header` gives that step, if it does."""
    holds_for, _, rest = envelope.metadata.headers.get(_FALLBACK_OF, "").partition(":")
    exempt, _, shared = rest.partition(":")
    holds = shared and holds_for == _digest(own) and _digest(str(step)) not in exempt
    return shared if holds else None


def with_key_from(envelope: IntentEnvelope, *parts: object) -> IntentEnvelope:
    """A provider keeps these keys for days, so the way to derive them must never change."""
    ids, key = envelope.metadata, _digest([*owner_of(envelope), *parts])
    headers = with_headers(ids.headers, {IDEMPOTENCY_KEY: key})
    return evolve_envelope(envelope, metadata=evolve_metadata(ids, headers=headers))


def fingerprint(envelope: IntentEnvelope, converter: Converter) -> str:
    """What a step asks for. It does not depend on the order of the steps, which threads change."""
    try:
        return _digest([str(envelope.intent), converter.unstructure(envelope.payload)])
    except Exception:  # its place among the steps for that intent tells it apart all the same
        return str(envelope.intent)


def _digest(data: object) -> str:
    return hashlib.sha256(json.dumps(_canonical(data)).encode()).hexdigest()[:32]


def _canonical(value: object) -> Any:
    """JSON data that is the same in every process."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return {"bytes": hashlib.sha256(value).hexdigest()}
    if isinstance(value, timedelta | Number | IPv4Address | IPv6Address):
        return {type(value).__name__: str(value)}
    if isinstance(value, Mapping):
        return {"mapping": sorted(map(_digest, value.items()))}
    if isinstance(value, Set):
        return {"set": sorted(map(_digest, value))}
    if isinstance(value, list | tuple):
        return [_canonical(each) for each in value]
    return {"object": type(value).__name__}  # not its `repr`, which may hold an address
