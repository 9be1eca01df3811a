"""An event on its way back, as one line of JSON that no response begins like."""

import json
import logging
from typing import TYPE_CHECKING

from intentrouter import Event, WireError, wire

from ._proxy import MAX_BYTES, TransportError

if TYPE_CHECKING:
    from cattrs import Converter

_BEGINNING = b'{"event": '


def is_event(line: bytes | bytearray) -> bool:
    return line.startswith(_BEGINNING)


def dump_event(event: Event, converter: "Converter | None") -> str | None:
    """None if it cannot be sent. That is logged, since it is no reason to stop the agent."""
    try:
        data = wire.to_dict(event.data, converter=converter)
    except WireError as error:
        fault = str(error)
    else:
        names = {"agent": event.agent, "intent": str(event.intent), "attempt": event.attempt}
        line = json.dumps({"event": {**names, "data": data, "replaces": event.replaces}})
        if len(line) <= MAX_BYTES:
            return line
        fault = f"It is over {MAX_BYTES:,} bytes."
    logging.getLogger("intentrouter").error("An event of %r is left out. %s", event.agent, fault)
    return None


def load_event(line: bytes) -> Event:
    try:
        form = json.loads(line)["event"]
        names = str(form["agent"]), form["intent"], str(form["attempt"])
        return Event(form["data"], *names, tuple(map(str, form.get("replaces", ()))))
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise TransportError("one of its events cannot be read", sent=True) from error
