"""For tests of agents that wait."""

from datetime import timedelta

from intentrouter.plugin_kit import check_type

from ._durable import Durable, store_of

__all__ = ["move_clock"]


def move_clock(durable: Durable, by: timedelta) -> None:
    """Put the store's clock forward, for every process and for good. Use it on a test's store.

    Timers, leases and back-offs all run by it. Then `durable.recover()` wakes what is due.
    """
    if check_type("by", by, timedelta) < timedelta(0):
        raise ValueError("The clock moves only forward. Give a positive timedelta.")
    store_of(check_type("durable", durable, Durable)).move_clock(by.total_seconds())
