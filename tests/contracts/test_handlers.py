"""Every annotation here is a string, as it is in many projects."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, NewType, Protocol, TypedDict

import pytest

from intentrouter import (
    AgentContext,
    ErrorInfo,
    Intent,
    IntentEnvelope,
    RegistrationError,
    Topic,
    agent,
    aio,
)

if TYPE_CHECKING:
    from decimal import Decimal


@dataclass
class Order:
    sku: str


@dataclass
class RushOrder(Order): ...


class HasSku(Protocol):
    sku: str


class Row(TypedDict):
    sku: str


class Db: ...


Sku = NewType("Sku", str)
Replica = Annotated[Db, "replica"]
PLACE = Intent[Order, int]("order.place")
REDO = Intent[Order, int]("order.redo")
PLACED = Topic[Order]("order.placed")


@PLACE.handler()
def uses_a_later_class(order: Order, later: DefinedLater) -> int:
    """Places an order."""
    return 1


class DefinedLater: ...


def test_an_annotation_may_name_a_class_that_is_defined_further_down(make_router):
    router = make_router(uses_a_later_class, services={DefinedLater: DefinedLater()})
    assert router.call(PLACE, Order("tea")) == 1


def test_a_handler_stays_callable_and_keeps_its_docstring():
    @PLACE.handler()
    async def later(order: Order) -> int:
        return 2

    assert uses_a_later_class(Order("tea"), DefinedLater()) == 1
    assert uses_a_later_class.definition.description == "Places an order."
    assert asyncio.run(later(Order("tea"))) == 2


def test_the_default_name_has_the_top_package_so_that_two_packages_do_not_clash(make_router):
    def handler_in(module):
        def confirm(order: Order) -> None: ...

        confirm.__module__ = module
        return PLACED.subscriber()(confirm)

    router = make_router(handler_in("mail.handlers.orders"), handler_in("sms"))
    assert sorted(router.agents) == ["mail.confirm", "sms.confirm"]


def test_parameters_are_filled_by_their_annotations_in_any_order(make_router):
    seen, main, replica = [], Db(), Db()

    @PLACE.handler(name="plain")
    def plain(o: Order, /, a: Replica, env: IntentEnvelope, *, b: Db, c: AgentContext) -> int:
        seen.append((o, a, b, env.payload, type(c)))
        return 1

    @REDO.handler(name="later")
    async def later(o: Order, c: aio.AgentContext, b: Db, a: Replica, env: IntentEnvelope[Order]):
        seen.append((o, a, b, env.payload, type(c)))
        return 1

    router = make_router(plain, later, services={Db: main, Replica: replica})
    router.call(PLACE, {"sku": "tea"})
    router.call(REDO, {"sku": "tea"})
    given = (Order("tea"), replica, main, Order("tea"))
    assert seen == [(*given, AgentContext), (*given, aio.AgentContext)]


def test_a_parameter_with_a_default_can_do_without_its_service(make_router):
    @PLACE.handler()
    def place(order: Order, db: Db | None = None, limit: int = 5) -> int:
        return limit + (db is not None)

    router = make_router(place)
    assert router.check() == []
    assert router.call(PLACE, Order("tea")) == 5
    assert router.call(PLACE, Order("tea"), services={Db: Db()}) == 6


def no_parameter() -> int: ...
def bare_payload(order) -> int: ...
def bare_service(order: Order, db) -> int: ...
def variadic(order: Order, *rest: Db) -> int: ...
def keywords(order: Order, **rest: Db) -> int: ...
def wrong_payload(order: str) -> int: ...
def narrower_payload(order: RushOrder) -> int: ...
def envelope_first(env: IntentEnvelope[Order]) -> int: ...
def context_first(context: AgentContext, order: Order) -> int: ...
def wrong_result(order: Order) -> str: ...
def sometimes_nothing(order: Order) -> int | None: ...
def unresolved(order: Order, price: Decimal) -> int: ...
def async_context(order: Order, context: aio.AgentContext) -> int: ...
async def plain_context(order: Order, context: AgentContext) -> int: ...
async def wrong_async_payload(order: str) -> int: ...
async def wrong_async_result(order: Order) -> str: ...
async def bare_async_service(order: Order, db) -> int: ...


REMEDIES = {
    no_parameter: "The first is the payload",
    bare_payload: "with the payload's type",
    bare_service: "'db' cannot be filled",
    variadic: "cannot be filled",
    keywords: "cannot be filled",
    wrong_payload: "annotated str, but 'order.place' sends Order",
    narrower_payload: "give it the contract's type",
    envelope_first: "The first parameter is the payload",
    context_first: "The first parameter is the payload",
    wrong_result: "returns str, but 'order.place' gives int",
    sometimes_nothing: "Return that, or an ErrorInfo",
    unresolved: "not under TYPE_CHECKING",
    async_context: "wrong kind of context",
    plain_context: "wrong kind of context",
    wrong_async_payload: "give it the contract's type",
    wrong_async_result: "Return that, or an ErrorInfo",
    bare_async_service: "'db' cannot be filled",
}


@pytest.mark.parametrize("function", REMEDIES)
def test_an_unfit_handler_is_refused_where_it_is_registered_with_the_remedy(make_router, function):
    handler, router = PLACE.handler()(function), make_router()
    with pytest.raises(RegistrationError, match=f"{function.__name__}.*{REMEDIES[function]}"):
        router.register(handler)
    assert not router.agents


def annotated(payload, result):
    def function(value): ...

    function.__annotations__ = {"value": payload, "return": result}
    return function


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (RushOrder, Order),
        (Order, Order | None),
        (Order, Any),
        (Order, object),
        (int, float),
        (Sku, str),
        (Literal["a"], str),
        (Annotated[int, "cents"], int),
        (list[RushOrder], Sequence[Order]),
        (tuple[int, int], tuple[int, ...]),
        (Row, Mapping[str, object]),
        (Callable[[Order], int], Callable[[RushOrder], int]),
    ],
)
def test_a_wider_payload_and_a_narrower_result_are_accepted(make_router, narrow, wide):
    handler = Intent[narrow, wide]("a").handler(name="a")(annotated(wide, narrow | ErrorInfo))
    assert list(make_router(handler).agents) == ["a"]


def test_a_payload_may_be_annotated_with_a_protocol(make_router):
    assert make_router(PLACE.handler()(annotated(HasSku, int))).check() == []


@pytest.mark.parametrize(
    ("sent", "wanted"), [(list[int], list[str]), (Order | None, Order), (float, int), (Row, Order)]
)
def test_a_contradiction_in_a_part_of_a_type_is_refused(make_router, sent, wanted):
    with pytest.raises(RegistrationError, match="contract's type"):
        make_router(Intent[sent, None]("a").handler()(annotated(wanted, None)))


def test_a_subscriber_returns_nothing(make_router):
    with pytest.raises(RegistrationError, match="returns int"):
        make_router(PLACED.subscriber()(annotated(Order, int)))


def test_an_agent_whose_first_parameter_is_annotated_as_a_payload_is_refused(make_router):
    def plain(order: Order): ...
    async def later(order: Order): ...
    def optional(order: Order | None): ...

    for served in (agent("a")(plain), aio.agent("a")(later), agent("a")(optional)):
        with pytest.raises(RegistrationError, match=r"IntentEnvelope\[Order"):
            make_router(served)


def test_a_decorator_without_parentheses_an_unknown_field_and_a_generator_are_refused():
    def parts(order: Order):
        yield 1

    with pytest.raises(TypeError, match="parentheses"):
        PLACE.handler(wrong_result)
    with pytest.raises(TypeError, match="timeout"):
        PLACE.handler(timout=1)
    with pytest.raises(TypeError, match="publish"):
        PLACE.handler()(parts)


def test_stacked_lines_make_one_agent(make_router):
    @PLACE.handler(name="both")
    @REDO.handler(timeout=30)
    async def both(order: Order, env: IntentEnvelope) -> int:
        return len(str(env.intent))

    router = make_router(both)
    assert (list(router.agents), both.definition.timeout) == (["both"], 30)
    assert (router.call(PLACE, Order("tea")), router.call(REDO, Order("tea"))) == (11, 10)


def test_each_stacked_contract_is_checked(make_router):
    handler = PLACE.handler()(Intent[str, int]("a").handler()(annotated(Order, int)))
    with pytest.raises(RegistrationError, match="'a' sends str"):
        make_router(handler)


def test_an_agent_line_and_a_handler_line_do_not_stack(make_router):
    with pytest.raises(RegistrationError, match="Keep one kind"):
        make_router(PLACE.handler()(agent("a")(annotated(Order, int))))


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


def place_with(order: Order, db: Db, *, number: int = 3) -> int:
    return number


class Desk:
    def place(self, order: Order, db: Db) -> int:
        return 4

    async def __call__(self, order: Order, db: Db) -> int:
        return 5


@pytest.mark.parametrize(
    ("function", "result"),
    [
        (doubled(place_with), 6),
        (functools.partial(place_with, number=7), 7),
        (Desk().place, 4),
        (Desk(), 5),
    ],
)
def test_any_callable_can_be_a_handler(make_router, function, result):
    router = make_router(PLACE.handler(name="a")(function), services={Db: Db()})
    assert router.call(PLACE, Order("tea")) == result


def test_a_handler_that_is_in_use_is_checked_anew_for_another_contract(make_router):
    first = PLACE.handler()(annotated(Order, int))
    make_router(first)
    with pytest.raises(RegistrationError, match="sends str"):
        make_router(Intent[str, int]("a").handler()(doubled(first)))
