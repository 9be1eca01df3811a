"""Code with contracts, for type checkers. Each `type: ignore` marks a mistake to be caught."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Protocol, assert_type

from intentrouter import (
    AgentContext,
    AgentResponse,
    ErrorInfo,
    Intent,
    IntentEnvelope,
    Router,
    RoutingOptions,
    Topic,
    aio,
    per_request,
)
from intentrouter.testing import Harness


@dataclass
class Order:
    sku: str


@dataclass
class Hold:
    id: int


class Db:
    def save(self, order: Order) -> int:
        return 1


class Mailer(Protocol):
    def send(self, text: str) -> None: ...


class OutOfStock(Exception): ...


PLACE = Intent[Order, int]("order.place", raises=[OutOfStock])
HOLD = Intent[Order, Hold]("stock.hold")
RELEASE = Intent[Hold, None]("stock.release")
NOW = Intent[None, float]("clock.now", effects="none")
PLACED = Topic[Order]("order.placed")
CLOSED = Topic[None]("shop.closed")
TEA = Order("tea")


@contextmanager
def open_db() -> Iterator[Db]:
    yield Db()


@asynccontextmanager
async def open_db_later() -> AsyncIterator[Db]:
    yield Db()


@PLACE.handler(emits=[HOLD, RELEASE, PLACED], timeout=5)
def place(order: Order, db: Db, context: AgentContext) -> int:
    assert_type(context.call(HOLD, order, undo=RELEASE), Hold)
    assert_type(context.emit_intent(HOLD, order, undo=RELEASE), AgentResponse[Hold])
    assert_type(context.call(NOW), float)
    assert_type(context.service(Db), Db)
    context.notify(PLACED, order)
    context.notify(CLOSED)

    context.call(HOLD, "tea")  # type: ignore
    context.call(HOLD)  # type: ignore
    context.emit_intent(HOLD, "tea")  # type: ignore
    context.emit_intent(HOLD)  # type: ignore
    context.call(HOLD, order).upper()  # type: ignore
    context.call(HOLD, order, timout=1)  # type: ignore
    context.call(HOLD, order, undo=PLACE)  # type: ignore
    context.emit_intent(HOLD, order, undo=PLACE)  # type: ignore
    context.notify(PLACED, "tea")  # type: ignore
    context.service(Db).send("tea")  # type: ignore
    return db.save(order)


@PLACE.handler()
async def place_later(order: Order, env: IntentEnvelope, context: aio.AgentContext) -> int:
    assert_type(await context.call(HOLD, order, undo=RELEASE), Hold)
    assert_type(await context.open_service(Db), Db)
    await context.notify(PLACED, order)

    await context.call(HOLD, "tea")  # type: ignore
    (await context.call(HOLD, order)).upper()  # type: ignore
    await context.call(HOLD, order, timout=1)  # type: ignore
    await context.call(HOLD, order, undo=PLACE)  # type: ignore
    await context.notify(PLACED, "tea")  # type: ignore
    context.notify(PLACED, order)  # type: ignore
    (await context.open_service(Db)).send("tea")  # type: ignore
    return 1


@HOLD.handler()
def hold(order: Order, context: AgentContext) -> Hold | ErrorInfo:
    return Hold(1) if order.sku else context.error("Nothing to hold.")


@NOW.handler()
def now(db: Db) -> float:
    return 1.0


@NOW.handler()
async def now_later() -> float:
    return 1.0


@PLACED.subscriber()
def confirm(order: Order, mailer: Mailer) -> None: ...


@PLACED.subscriber()
async def confirm_later(order: Order) -> None: ...


@PLACE.handler()  # type: ignore
def wrong_payload(order: Hold) -> int:
    return 1


@PLACE.handler()  # type: ignore
async def wrong_payload_later(order: Hold) -> int:
    return 1


@PLACE.handler()  # type: ignore
def wrong_result(order: Order) -> str:
    return ""


@PLACE.handler()  # type: ignore
async def wrong_result_later(order: Order) -> str:
    return ""


@PLACE.handler(timout=5)  # type: ignore
def wrong_keyword(order: Order) -> int:
    return 1


@PLACED.subscriber()  # type: ignore
def wrong_news(order: Hold) -> None: ...


@PLACED.subscriber()  # type: ignore
async def wrong_news_later(order: Hold) -> None: ...


def plain_host(context: AgentContext) -> None:
    services = {Db: per_request(open_db), Mailer: per_request()}
    routes = {PLACE: RoutingOptions(timeout=1)}
    router = Router([place, place_later, hold, now, confirm], services=services, routes=routes)
    assert_type(router.call(PLACE, TEA, timeout=1), int)
    assert_type(router.call(NOW), float)
    assert_type(router.send(NOW).unwrap(), float)
    assert_type(router.send(HOLD, TEA).unwrap(), Hold)
    assert_type(place(TEA, Db(), context), int)
    router.notify(PLACED, TEA)

    router.call(PLACE, "tea")  # type: ignore
    router.call(PLACE)  # type: ignore
    router.send(PLACE, "tea")  # type: ignore
    router.send(PLACE)  # type: ignore
    router.call(PLACE, TEA).upper()  # type: ignore
    router.call(PLACE, TEA, timout=1)  # type: ignore
    router.call(PLACED, TEA)  # type: ignore
    router.notify(PLACE, TEA)  # type: ignore
    router.notify(PLACED, "tea")  # type: ignore
    place(TEA, "db", context)  # type: ignore
    per_request(Db)  # type: ignore


async def async_host() -> None:
    router = aio.AsyncRouter(Router([place_later], services={Db: per_request(open_db_later)}))
    assert_type(await router.call(PLACE, TEA), int)
    assert_type(await router.send(HOLD, TEA), AgentResponse[Hold])
    assert_type(await confirm_later(TEA), None)
    await router.notify(PLACED, TEA)

    await router.call(PLACE, "tea")  # type: ignore
    (await router.call(PLACE, TEA)).upper()  # type: ignore
    await router.call(PLACE, TEA, timout=1)  # type: ignore
    await router.notify(PLACED, "tea")  # type: ignore


def in_a_test(harness: Harness) -> None:
    harness.stub(HOLD, Hold(1))
    harness.stub(HOLD, lambda order: Hold(len(order.sku)))
    harness.stub(PLACE, OutOfStock())
    harness.stub(RELEASE)
    assert_type(harness.call(PLACE, TEA), int)

    harness.stub(HOLD, "held")  # type: ignore
