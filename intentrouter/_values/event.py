"""What an agent publishes while it works."""

from typing import Any

import attrs

from .intents import IntentRef, as_intent
from .unchecked import unchecked_evolve


@attrs.frozen
class Event:
    """A piece of an answer, or news of progress, from one attempt.

    `attempt` differs for each try. The first event after a retry or a fallback has in `replaces`
    the attempts whose events a reader should now drop.

    Under `gather` and `parallel` the events of several attempts mix, so keep them apart by
    `attempt`. `data` is not copied, so leave it unchanged. To reach another process, it must fit in
    JSON.
    """

    data: Any
    agent: str
    intent: IntentRef = attrs.field(converter=as_intent)
    attempt: str
    replaces: tuple[str, ...] = ()


BLANK_EVENT = Event(None, "", "blank", "")
evolve_event = unchecked_evolve(Event)
