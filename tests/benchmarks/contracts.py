"""A typed call with one injected service against lato's, and how `notify` grows."""

from contextlib import nullcontext
from dataclasses import dataclass
from time import process_time

import lato
from rounds import best_of, report

from intentrouter import Intent, Router, Topic, per_request


class Prices:
    tea = 3


@dataclass
class Order:
    qty: int


class LatoOrder(lato.Command):
    qty: int


QUOTE = Intent[Order, int]("order.quote")
PLACED = Topic[Order]("order.placed")


@QUOTE.handler()
def quote(order: Order, prices: Prices) -> int:
    return order.qty * prices.tea


def ours(service):
    call = Router([quote], services={Prices: service}).call
    return lambda: call(QUOTE, Order(2)) == 6


def latos():
    app = lato.Application("shop", prices=Prices())

    @app.handler(LatoOrder)
    def quote(order: LatoOrder, prices: Prices) -> int:
        return order.qty * prices.tea

    return lambda: app.execute(LatoOrder(qty=2)) == 6


def notifying(count):
    """A case makes 1,000 deliveries, whatever the number of subscribers."""
    heard = []

    def listen(order: Order) -> None:
        heard.append(order)

    notify = Router([PLACED.subscriber(name=f"s{n}")(listen) for n in range(count)]).notify

    def case():
        heard.clear()
        for _ in range(1000 // count):
            notify(PLACED, Order(2))
        return len(heard) == 1000

    return case


def main():
    cases = {
        "lato": latos(),
        "shared": ours(Prices()),
        "opened": ours(per_request(lambda: nullcontext(Prices()))),
    }
    times = best_of(cases, calls=200, rounds=100, clock=process_time)
    report("call with a service / lato's execute", times["shared"], times["lato"], at_least=1.5)
    report("call with a per_request service / shared", times["opened"], times["shared"])

    cases = {count: notifying(count) for count in (10, 100, 1000)}
    times = best_of(cases, calls=1, rounds=30, clock=process_time)
    for count in (100, 1000):
        case = f"notify, each of {count:,} subscribers / of 10"
        report(case, times[count] / 1000, times[10] / 1000, at_most=1.25)
