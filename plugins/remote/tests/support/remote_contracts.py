"""A shop of typed handlers. Those that have effects note them in the order's `ledger`."""

import os
import signal
import time
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from uuid import UUID

from intentrouter import AgentContext, ErrorInfo, Intent, IntentEnvelope, Topic, aio, per_request


@dataclass
class Order:
    ledger: str
    deeds: list[str]


@dataclass
class Seat:
    ledger: str
    price: Decimal


class TooDear(Exception):
    def __init__(self, price: Decimal):
        super().__init__(price)
        self.price = price


class Till:
    rate = Decimal("1.5")
    is_jammed = False


GROSS = Intent[Decimal, Decimal]("shop.gross", effects="none", raises=[TooDear])
GROSS_LATER = Intent[Decimal, Decimal]("shop.gross_later", effects="none", raises=[TooDear])
DAYS = Intent[dict[UUID, date], set[date]]("shop.days", effects="none")
QUOTE = Intent[Decimal, list[Decimal]]("shop.quote", effects="none", raises=[TooDear])
JAM = Intent[None, str]("shop.jam")
HOLD = Intent[Order, Seat]("shop.hold")
RELEASE = Intent[Seat, None]("shop.release")
BOOK = Intent[Order, str]("shop.book", effects="repeatable")
BOOK_LATER = Intent[Order, str]("shop.book_later", effects="repeatable")
SOLD = Topic[Seat]("shop.sold")
PRICED = Topic[Decimal]("shop.priced")
KEYS = Intent[None, list[str]]("shop.keys", effects="none")
KEYS_BELOW = Intent[int, str]("shop.keys_below", effects="none")
KEY = Intent[None, str]("shop.key", effects="none")


@contextmanager
def open_till():
    yield (till := Till())
    if till.is_jammed:
        raise OSError


SERVICES = {Till: per_request(open_till)}


def note(ledger, text):
    with open(ledger, "a") as file:
        file.write(f"{text}\n")


@GROSS.handler(name="gross")
def gross(net: Decimal, till: Till) -> Decimal:
    if net > 100:
        raise TooDear(net)
    return net * till.rate


@GROSS_LATER.handler(name="gross_later")
async def gross_later(net: Decimal, context: aio.AgentContext) -> Decimal:
    return await context.call(GROSS, net)


@DAYS.handler(name="days")
def days(due: dict[UUID, date]) -> set[date]:
    return {day for key, day in due.items() if key.int}


@QUOTE.handler(name="quote")
def quote(net: Decimal, context: AgentContext) -> list[Decimal]:
    try:
        return [net, context.call(GROSS, net) + 1]
    except TooDear as error:
        return [-error.price]


@JAM.handler(name="jam")
def jam(till: Till) -> str:
    till.is_jammed = True
    return "sold"


@HOLD.handler(name="hold")
def hold(order: Order) -> Seat:
    note(order.ledger, "hold")
    return Seat(order.ledger, Decimal("9.90"))


@RELEASE.handler(name="release")
def release(seat: Seat) -> None:
    note(seat.ledger, f"release {seat.price!r}")


@SOLD.subscriber(name="mail")
def mail(seat: Seat) -> None:
    note(seat.ledger, f"mail {seat.price!r}")


@BOOK.handler(name="book", emits=[HOLD, RELEASE, SOLD, PRICED])
def book(order: Order, context: AgentContext) -> str | ErrorInfo:
    seat = context.call(HOLD, order, undo=RELEASE)
    for deed in order.deeds:
        match deed:
            case "release":
                context.call(RELEASE, seat)
            case "notify":
                context.notify(SOLD, seat)
                context.notify(PRICED, seat.price)
                context.emit_intent(PRICED, seat.price).unwrap()
                note(order.ledger, "notified")
            case "refuse":
                return context.error("Declined.", code="DECLINED")
            case "doubt":
                return context.error("The bank hung up.", code="UNSURE", may_have_run=True)
            case "raise":
                raise RuntimeError
            case "hang":
                time.sleep(30)
            case "die":
                os.kill(os.getpid(), signal.SIGKILL)
    return "booked"


@BOOK_LATER.handler(name="book_later")
async def book_later(order: Order, context: aio.AgentContext) -> str | ErrorInfo:
    seat = await context.call(HOLD, order, undo=RELEASE)
    if "notify" in order.deeds:
        await context.notify(SOLD, seat)
        note(order.ledger, "notified")
    return context.error("Declined.", code="DECLINED") if "refuse" in order.deeds else "booked"


@KEYS.handler(name="keys_above")
def keys_above(context: AgentContext) -> list[str]:
    return [context.call(KEYS_BELOW, each) for each in (1, 2)]


@KEYS_BELOW.handler(name="keys_below")
def keys_below(number: int, context: AgentContext) -> str:
    return context.call(KEY)


@KEY.handler(name="own_key")
def own_key(env: IntentEnvelope) -> str:
    return env.metadata.headers["Idempotency-Key"]


AGENTS = [gross, gross_later, days, quote, jam, hold, release, mail, book, book_later]
AGENTS += [keys_above, keys_below, own_key]
