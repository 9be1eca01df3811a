"""What a request came with, besides its payload: whose it is, and what a later run needs."""

import json
from collections.abc import Hashable, Iterable

from intentrouter import IntentContext, WireError, wire

from .._storage.records import StoredRequest
from .codec import Codec
from .keys import digest


def caller_of(codec: Codec, id: str, context: IntentContext) -> str:
    """A digest of the baggage. Its secrets count too: they may be all that tells users apart."""
    entries = {}
    for name, value in context.baggage.items():
        try:
            entries[name] = codec.dump_payload(value)[0]
        except WireError:  # a secret, since the rest has been stored
            entries[name] = None
    return digest(id, entries)


def dropped_from(codec: Codec, context: IntentContext, stored_envelope: str) -> str | None:
    """The names of the baggage entries that were not stored whole, as JSON."""
    if not context.baggage:
        return None
    kept, dropped = wire.load_envelope(stored_envelope).context.baggage, []
    for name, value in context.baggage.items():
        try:
            is_whole = name in kept and codec.dump_payload(value)[0] == kept[name]
        except WireError:
            is_whole = False
        if not is_whole:
            dropped.append(name)
    return json.dumps(dropped) if dropped else None


def names_of(services: Iterable[Hashable]) -> str | None:
    names = sorted(map(_name, services))
    return json.dumps(names) if names else None


def missing_services(stored: StoredRequest, services: Iterable[Hashable]) -> list[str]:
    return sorted(set(json.loads(stored.services or "[]")) - set(map(_name, services)))


def _name(key: Hashable) -> str:
    """The same in every process, so with no address, and no module, which may be `__main__`."""
    if isinstance(key, str | int):
        return str(key)
    return str(getattr(key, "__qualname__", type(key).__qualname__))
