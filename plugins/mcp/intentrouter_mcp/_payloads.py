"""Payloads on their way into an MCP message."""

import json
from typing import TYPE_CHECKING, Any

from intentrouter import WireError, wire

if TYPE_CHECKING:
    from cattrs import Converter

MAX_NESTING = 100


def sendable(payload: object, converter: "Converter | None", *, exact: bool = False) -> Any:
    """Plain JSON data. What is refused here would end the SDK's stream, and every call on it."""
    data = wire.to_dict(payload, converter=converter, exact=exact)
    try:
        json.dumps(data, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise WireError("A string has half of a surrogate pair, which is not text.") from None
    level = [data]
    for _ in range(MAX_NESTING + 1):
        level = [
            item
            for value in level
            if isinstance(value, dict | list)
            for item in (value.values() if isinstance(value, dict) else value)
        ]
    if level:
        raise WireError(f"It is nested more than {MAX_NESTING} deep. Flatten it.")
    return data
