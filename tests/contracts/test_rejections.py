import asyncio
import errno
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import attrs
import pytest

from intentrouter import (
    AgentContext,
    ErrorCode,
    ErrorInfo,
    Intent,
    IntentError,
    agent,
    aio,
    wire,
)


class OutOfStock(Exception): ...


class Discontinued(OutOfStock): ...


RESERVE = Intent[str, int]("stock.reserve", raises=[OutOfStock])
PLACE = Intent[str, int]("order.place", raises=[OutOfStock])
IMPORT = Intent[str, int]("order.import")


def raising(exception, contract=RESERVE, kind="plain"):
    def plain(sku: str) -> int:
        raise exception

    async def later(sku: str) -> int:
        raise exception

    return contract.handler(name="raiser")(plain if kind == "plain" else later)


def calling(contract, kind="plain"):
    def plain(sku: str, context: AgentContext) -> int:
        return context.call(RESERVE, sku)

    async def later(sku: str, context: aio.AgentContext) -> int:
        return await context.call(RESERVE, sku)

    async def group(sku: str, context: aio.AgentContext) -> int:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(context.call(RESERVE, sku))
            tasks.create_task(context.call(RESERVE, sku))
        return 0

    return contract.handler(name="caller")({"plain": plain, "async": later, "group": group}[kind])


@pytest.mark.parametrize("kind", ["plain", "async"])
@pytest.mark.parametrize("cls", [OutOfStock, Discontinued])
def test_call_raises_the_same_object_and_nothing_is_logged(make_host, caplog, kind, cls):
    exception = cls("tea")
    with pytest.raises(OutOfStock) as caught:
        make_host(raising(exception, kind=kind)).call(RESERVE, "tea")
    assert caught.value is exception
    assert caplog.records == []


def test_a_listed_exception_is_a_returned_final_error(make_router):
    other = agent(RESERVE, name="other", node_priority=900)(lambda env: 1)
    router = make_router(raising(OutOfStock("tea")), other)
    response = router.send(RESERVE, "tea", strategy="fallback")
    error = response.error
    assert (error.code, error.final, error.may_have_run) == (ErrorCode.REJECTED, True, False)
    assert (error.details["rejection"], len(response.attempts)) == ("OutOfStock", 1)


@pytest.mark.parametrize("kind", ["plain", "async", "group"])
def test_it_passes_through_a_caller_whose_contract_lists_it(make_host, caplog, kind):
    exception = OutOfStock("tea")
    with pytest.raises(OutOfStock) as caught:
        make_host(raising(exception), calling(PLACE, kind)).call(PLACE, "tea")
    assert (caught.value, caplog.records) == (exception, [])


@pytest.mark.parametrize("kind", ["plain", "async", "group"])
def test_uncaught_in_another_caller_it_stays_final(make_host, caplog, kind):
    with pytest.raises(IntentError) as caught:
        make_host(raising(OutOfStock("tea")), calling(IMPORT, kind)).call(IMPORT, "tea")
    error = caught.value.response.error
    assert (error.code, error.final) == (ErrorCode.FOLLOW_UP_FAILED, True)
    assert (error.cause.code, caplog.records) == (ErrorCode.REJECTED, [])


def test_a_group_with_a_bug_in_it_is_no_answer(make_router):
    group = ExceptionGroup("both", [OutOfStock(), ZeroDivisionError()])
    error = make_router(raising(group)).send(RESERVE, "tea").error
    assert (error.code, error.may_have_run) == (ErrorCode.INTERNAL_AGENT_ERROR, True)


def test_a_missing_service_is_no_answer_though_it_is_a_key_error(make_router):
    @Intent[None, int]("look", raises=[KeyError]).handler()
    def look(context: AgentContext) -> int:
        return context.service("table")

    assert make_router(look).send("look").error.code is not ErrorCode.REJECTED


def test_a_caller_by_name_gets_an_intent_error(make_router):
    exception = OutOfStock("tea")
    with pytest.raises(IntentError) as caught:
        make_router(raising(exception)).call("stock.reserve", "tea")
    assert caught.value.__cause__ is exception


class Reason(Enum):
    SOLD = "sold"


@dataclass
class Line:
    sku: str
    price: Decimal


@dataclass
class AsDataclass(Exception):
    line: Line
    reason: Reason
    left: tuple[int, ...] = ()


@dataclass(frozen=True)
class Frozen(Exception):
    price: Decimal


@attrs.define
class AsAttrs(Exception):
    lines: list[Line]
    _secret: Reason


@attrs.frozen
class FrozenAttrs(Exception):
    day: date


class OwnInit(Exception):
    def __init__(self, sku, *, price):
        super().__init__(f"{sku} costs {price}")
        self.sku, self.price = sku, price


class Converting(Exception):
    def __init__(self, line: Line, count: str, note: Any = None):
        super().__init__(line.sku)
        self.line, self.count, self.note = line.sku, int(count), note


class OwnNew(Exception):
    def __new__(cls, sku):
        return super().__new__(cls, sku)


class Slotted(Exception):
    __slots__ = ("id", "unset")

    def __init__(self, id):
        self.id = id


class Empty(Exception):
    def __len__(self):
        return 0


def state_of(exception):
    slots = [name for name in dir(exception) if not name.startswith("__")]
    values = {name: getattr(exception, name, "unset") for name in slots}
    return repr({name: value for name, value in values.items() if not callable(value)})


@pytest.fixture
def after_the_wire(make_router):
    """What `call` raises when the exception was raised on the far side of a link."""

    def call(exception, *listed):
        served = Intent[str, int]("far", raises=[type(exception)])
        contract = Intent[str, int]("far", raises=listed or [type(exception)])
        text = wire.dump_response(make_router(raising(exception, served)).send(served, "tea"))
        proxy = agent("far")(lambda env, context: context.adopt(wire.load_response(text)))
        try:
            make_router(proxy).call(contract, "tea")
        except Exception as raised:
            return raised

    return call


@pytest.mark.parametrize(
    "exception",
    [
        OutOfStock(),
        OutOfStock("tea", 3, None, True, 1.5, ["a"], {"b": 1}),
        OutOfStock(Decimal("1.10"), datetime(2030, 1, 2, tzinfo=UTC), UUID(int=7)),
        OutOfStock((1, "a"), {"tea"}, [Decimal(1)], {"tea": Decimal(2)}, {1: [date(2030, 1, 2)]}),
        AsDataclass(Line("tea", Decimal("1.10")), Reason.SOLD, (1, 2)),
        AsDataclass(line=Line("tea", Decimal("1.10")), reason=Reason.SOLD),
        Frozen(Decimal("1.10")),
        AsAttrs([Line("tea", Decimal(1))], Reason.SOLD),
        FrozenAttrs(date(2030, 1, 2)),
        OwnInit("tea", price=Decimal("1.10")),
        Converting(Line("tea", Decimal(1)), "3", note=[Decimal(1)]),
        OwnNew("tea"),
        Slotted(UUID(int=7)),
        Empty(),
        KeyError("tea"),
        FileNotFoundError(errno.ENOENT, "No such file", "menu.txt"),
    ],
    ids=lambda exception: type(exception).__name__,
)
def test_after_a_link_it_is_built_again_with_its_args_and_attributes(after_the_wire, exception):
    raised = after_the_wire(exception)
    assert raised is not exception
    assert type(raised) is type(exception)
    assert (str(raised), state_of(raised)) == (str(exception), state_of(exception))


def test_after_a_link_a_subclass_comes_as_the_class_that_the_caller_lists(after_the_wire):
    raised = after_the_wire(Discontinued("tea"), OutOfStock)
    assert (type(raised), raised.args) == (OutOfStock, ("tea",))


def test_after_a_link_classes_of_one_name_are_told_apart(after_the_wire):
    stock, billing, copied = (
        type("NotFound", (Exception,), {"__module__": module})
        for module in ("stock", "billing", "copied")
    )
    assert type(after_the_wire(stock(), stock, billing)) is stock
    assert type(after_the_wire(billing(), stock, billing)) is billing
    assert type(after_the_wire(stock(), copied)) is copied
    assert type(after_the_wire(stock(), copied, billing)) is IntentError


@pytest.mark.parametrize("price", [object(), Line("tea", Decimal(1)), Reason.SOLD, float("nan")])
def test_one_that_would_come_back_changed_comes_as_an_intent_error(after_the_wire, price):
    raised = after_the_wire(OwnInit("tea", price=price))
    assert type(raised) is IntentError
    assert raised.response.error.details["rejection"] == "OwnInit"


def test_one_that_holds_itself_is_still_an_answer(after_the_wire):
    loop = []
    loop.append(loop)
    assert after_the_wire(OutOfStock(loop)).response.error.code == ErrorCode.REJECTED


WHOLE = {"classes": ["shop:OutOfStock"], "attributes": {}, "args": []}


@pytest.mark.parametrize(
    "state",
    [
        None,
        "text",
        WHOLE | {"classes": ["builtins:SystemExit"]},
        WHOLE | {"attributes": []},
        WHOLE | {"args": [{"as": "nothing"}]},
        WHOLE | {"args": [{"type": "Decimal", "value": "much"}]},
        WHOLE | {"args": [{"type": "dict", "value": [[{"value": 1}]]}]},
    ],
)
def test_a_state_that_is_unfit_gives_an_intent_error(make_router, state):
    error = ErrorInfo(ErrorCode.REJECTED, "No.", details={"state": state})
    with pytest.raises(IntentError):
        make_router(agent("stock.reserve")(lambda env: error)).call(RESERVE, "tea")


def test_a_state_cannot_replace_a_method_or_the_class(make_router):
    attributes = {name: {"value": 1} for name in ("add_note", "__class__", "left")}
    details = {"state": WHOLE | {"attributes": attributes}}
    proxy = agent("stock.reserve")(lambda env: ErrorInfo("REJECTED", "No.", details=details))
    with pytest.raises(OutOfStock) as caught:
        make_router(proxy).call(RESERVE, "tea")
    assert vars(caught.value) == {"left": 1}
