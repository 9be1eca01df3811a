"""The intent that a host sends, and what it gets back."""

from typing import Literal

import attrs

from intentrouter import Intent

MAX_CHARACTERS = 1000  # the classifier reads no more, and the rest might say "don't"

Status = Literal[
    "asking", "confirming", "done", "waiting", "failed", "dropped", "unmatched", "idle"
]


@attrs.frozen
class Message:
    """What the person typed. An empty one only asks for what has ended since the last.

    Sending it fails with `VALIDATION_ERROR` without a `session_id`, and with `AGENT_BUSY` if an
    earlier message of the session takes over a minute.
    """

    text: str


@attrs.frozen
class Reply:
    """`text` is plain text for the person. `status` tells the host what it ends with."""

    text: str
    status: Status


MESSAGE = Intent[Message, Reply](
    "chat.message", effects="once", description="Answers one message of a conversation."
)
