"""What an agent publishes while it works."""

from typing import Any

import attrs

from .intents import IntentRef, as_intent
from .unchecked import unchecked_evolve


@attrs.frozen
class Event:
    """A piece of an answer, or news of progress, from one attempt.

    `attempt` differs for each try, so a reader can drop a half-written answer when another begins.
    """

    data: Any
    agent: str
    intent: IntentRef = attrs.field(converter=as_intent)
    attempt: str


BLANK_EVENT = Event(None, "", "blank", "")
evolve_event = unchecked_evolve(Event)
