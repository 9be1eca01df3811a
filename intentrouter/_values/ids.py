"""Request ids and agent ids."""

import os
import random
from typing import Self
from uuid import UUID, uuid4

import attrs

from . import checks
from .text import quoted

# Ids label requests and are no secrets, so they need not cost a system call each.
# The generator is our own, so `random.seed()` leaves it alone.
_source = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_source.seed)


def new_id() -> str:
    return _source.getrandbits(128).to_bytes(16).hex()


@attrs.frozen(order=True)
class AgentId:
    """Identifies one instance of an agent. Prints as `agent:` and 32 hex digits."""

    value: UUID

    def __attrs_post_init__(self) -> None:
        if checks.instance("An AgentId's value", self.value, UUID).int == 0:
            raise ValueError("An AgentId cannot be the nil UUID. Use AgentId.new().")

    def __str__(self) -> str:
        return f"agent:{self.value.hex}"

    @classmethod
    def new(cls) -> Self:
        return cls(uuid4())

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read an id in any case, with or without the `agent:` prefix."""
        digits = checks.instance("An agent id", text, str).strip().lower().removeprefix("agent:")
        try:
            value = UUID(digits)
        except ValueError:
            raise ValueError(
                f"{quoted(text)} is not an agent id. Expected `agent:` and 32 hex digits."
            ) from None
        return cls(value)

    @classmethod
    def try_parse(cls, text: str | None) -> Self | None:
        """As `parse`, but gives None for anything that is not an id."""
        try:
            return cls.parse(text) if isinstance(text, str) else None
        except ValueError:
            return None
