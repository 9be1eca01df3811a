"""Which earlier events a retry or a fallback has made void."""

from .._values.enums import RoutingStrategy
from .._values.event import Event, evolve_event
from .attempt import Attempt

_PUBLISHERS = object()  # a key in the `state` of requests and attempts


def with_replaced(attempt: Attempt, event: Event) -> Event:
    """If it is its publisher's first event: with those of the failed tries, here and above."""
    if attempt.request.reader is None or not attempt.is_awaited:
        return event
    known = attempt.state.setdefault(_PUBLISHERS, set())  # a proxy relays those of many
    if event.attempt in known:
        return event
    replaced = list(event.replaces)
    above: Attempt | None = attempt
    with attempt.request.runtime.lock:
        known.add(event.attempt)
        while above is not None:
            replaced += _take_over(above, event.attempt)
            above = above.request.emitter
    return evolve_event(event, replaces=tuple(replaced))


def _take_over(attempt: Attempt, publisher: str) -> list[str]:
    """Note a publisher at or below the attempt, and take those of the tries that it replaces."""
    request, agent = attempt.request, attempt.binding.agent
    by_try: dict[tuple[str, int], list[str]] = request.state.setdefault(_PUBLISHERS, {})
    own = agent, attempt.number
    is_chain = request.strategy is RoutingStrategy.FALLBACK
    earlier = [each for each in by_try if each != own and (is_chain or each[0] == agent)]
    by_try.setdefault(own, []).append(publisher)
    return [publisher for each in earlier for publisher in by_try.pop(each)]
