"""The HTTP header `Idempotency-Key`, as the IETF's draft of that name has it."""

import re

import attrs

from intentrouter import AgentResponse, IntentEnvelope
from intentrouter.plugin_kit import IDEMPOTENCY_KEY, fold_key

_MAX_LENGTH = 255
_QUOTED = re.compile(r'"((?:[ !#-\[\]-~]|\\["\\])*)"')
_BARE = re.compile(r"[ !#-+\--~]*")  # no comma, since that is how a server joins several headers
_STATUSES = {"REQUEST_IN_PROGRESS": 409, "KEY_CONFLICT": 422, "KEY_EXPIRED": 422}


def with_key(envelope: IntentEnvelope, header: str) -> IntentEnvelope:
    """Raises `ValueError`, with the reason, for a header that names no one key."""
    key, ids = _read(header.strip()), envelope.metadata
    own = {name for name in ids.headers if fold_key(name) == fold_key(IDEMPOTENCY_KEY)}
    if any(ids.headers[name].strip() != key for name in own):
        raise ValueError(f"The envelope has another {IDEMPOTENCY_KEY} than the header. Keep one.")
    headers = ids.headers if own else {**ids.headers, IDEMPOTENCY_KEY: key}
    return attrs.evolve(envelope, metadata=attrs.evolve(ids, headers=headers))


def status_of(response: AgentResponse) -> int:
    """A refusal for the key's sake comes before any attempt. An agent's error is an answer."""
    if response.error is None or response.attempts:
        return 200
    return _STATUSES.get(response.error.code, 200)


def _read(header: str) -> str:
    if quoted := _QUOTED.fullmatch(header):
        key = re.sub(r"\\(.)", r"\1", quoted[1]).strip()
    else:
        key = header if _BARE.fullmatch(header) else ""
    if not 0 < len(key) <= _MAX_LENGTH:
        raise ValueError(
            f"Send one {IDEMPOTENCY_KEY} header of 1 to {_MAX_LENGTH} ASCII characters, "
            'such as "order-17".'
        )
    return key
