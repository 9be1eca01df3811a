import copy
import gc
import pickle
from dataclasses import dataclass
from decimal import Decimal
from typing import NewType

import numpy
import pytest

from intentrouter import (
    AgentContext,
    AgentResponse,
    Effects,
    ErrorCode,
    ErrorInfo,
    Intent,
    IntentEnvelope,
    IntentError,
    Listener,
    RegistrationError,
    RoutingOptions,
    Topic,
    agent,
    aio,
    hookimpl,
    make_converter,
    wire,
)


@dataclass
class Order:
    sku: str
    qty: int = 1


@dataclass
class Quote:
    total: Decimal


QUOTE = Intent[Order, Quote]("order.quote", effects="none")
PLACE = Intent[Order, str]("order.place", description="Buy.", examples=["buy some tea"])
NOW = Intent[None, int]("clock.now")


@QUOTE.handler()
def quote(order: Order) -> Quote:
    return Quote(order.qty * Decimal("1.50"))


@QUOTE.handler()
async def quote_later(order: Order) -> Quote:
    return quote(order)


@PLACE.handler(emits=[QUOTE])
def place(order: Order, context: AgentContext) -> str:
    return str(context.call(QUOTE, order).total)


@PLACE.handler(emits=[QUOTE])
async def place_later(order: Order, context: aio.AgentContext) -> str:
    return str((await context.call(QUOTE, order)).total)


def error_of(call, *args, **options):
    with pytest.raises(IntentError) as caught:
        call(*args, **options)
    return caught.value.response.error


def test_a_contract_is_a_frozen_value_that_stands_for_its_name():
    assert (str(PLACE), PLACE.name, PLACE.version) == ("order.place", "order.place", "1.0")
    assert (PLACE.input, PLACE.output, PLACE.effects) == (Order, str, Effects.ONCE)
    assert PLACE == "order.place"
    assert {"order.place": 1}[PLACE] == 1
    assert pickle.loads(pickle.dumps(PLACE)) == copy.deepcopy(PLACE) == PLACE
    assert Intent[Order, int]("order.place") != PLACE
    with pytest.raises(AttributeError):
        PLACE.raises = ()


@pytest.mark.parametrize(
    ("declare", "remedy"),
    [
        (lambda: Intent("a"), r"Intent\[P, R\]"),
        (lambda: Intent[int]("a"), r"Intent\[P, R\]"),
        (lambda: Topic("a"), r"Topic\[P\]"),
        (lambda: Intent[int, int]("a.*"), r"\*"),
        (lambda: Intent[int, int]("a", effects="twice"), "once"),
        (lambda: Intent[int, int]("a", raises=[ValueError()]), "exception class"),
        (lambda: Intent[int, int]("a", raises=[KeyboardInterrupt]), "exception class"),
        (lambda: Intent[int, int]("a", raises=[Exception]), "classes of your own"),
        (lambda: Intent[int, int]("a", raises=ValueError), "raises"),
        (lambda: Intent[int, int]("a", examples=[" "]), "blank"),
        (lambda: Intent[Order, int]("a", confirm=PLACE), 'effects="none"'),
    ],
)
def test_an_unfit_declaration_is_refused_with_the_remedy(declare, remedy):
    with pytest.raises((TypeError, ValueError), match=remedy):
        declare()


@pytest.mark.parametrize("served", [quote, agent(QUOTE)(lambda env: None)])
def test_a_contract_gives_its_types_and_effects_to_the_capability(served):
    (capability,) = served.definition.capabilities
    assert (capability.input, capability.output) == (Order, Quote)
    assert (capability.effects, capability.contract) == (Effects.NONE, QUOTE)


@pytest.mark.parametrize("outer", [place, place_later])
@pytest.mark.parametrize("inner", [quote, quote_later])
def test_call_gives_the_result(make_host, outer, inner):
    host = make_host(outer, inner)
    assert host.call(PLACE, Order("tea", 2)) == "3.00"
    assert host.call("order.quote", {"sku": "tea"}) == Quote(Decimal("1.50"))
    assert host.send(QUOTE, Order("tea")).payload == Quote(Decimal("1.50"))


@pytest.mark.parametrize("outer", [place, place_later])
def test_the_result_is_built_by_the_callers_contract_whoever_served_it(make_host, outer):
    host = make_host(outer, agent("order.quote")(lambda env: {"total": "9.10"}))
    assert host.call(QUOTE, Order("tea")) == Quote(Decimal("9.10"))
    assert host.call(PLACE, Order("tea")) == "9.10"


def test_a_plugins_answer_is_built_by_the_callers_contract_too(make_router):
    class Cache:
        @hookimpl
        def intentrouter_route(self):
            return AgentResponse.success({"total": "2"})

    assert make_router(plugins=[Cache()]).call(QUOTE, Order("tea")) == Quote(Decimal(2))


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_hosts_hook_runs_once_on_a_payload_and_once_on_a_result(make_router, wrapped):
    class Watching:
        @hookimpl(wrapper=True)
        def intentrouter_route(self):
            return (yield)

    cents, converter, seen = NewType("cents", int), make_converter(), []
    converter.register_structure_hook(cents, lambda euros, _: euros * 100)
    pay, paid = Intent[cents, cents]("pay"), Topic[cents]("paid")
    untyped = Intent[None, cents]("untyped")
    router = make_router(
        agent(pay, name="pay")(lambda env: seen.append(env.payload) or 2),
        agent(paid, name="paid")(lambda env: seen.append(env.payload)),
        agent("untyped", name="untyped")(lambda env: 4),
        converter=converter,
        plugins=[Watching()] if wrapped else [],
    )
    router.notify(paid, 3)
    assert (router.call(pay, 1), router.call(untyped), seen) == (200, 400, [300, 100])


def test_what_a_plugin_puts_in_a_typed_handlers_place_is_built(make_router):
    class Cache:
        @hookimpl
        def intentrouter_handle(self):
            return AgentResponse.success({"total": "2"})

    assert make_router(quote, plugins=[Cache()]).call(QUOTE, Order("tea")) == Quote(Decimal(2))


def test_an_answer_that_breaks_the_callers_contract_fails_and_says_that_the_work_was_done(
    make_host,
):
    error = error_of(make_host(agent("order.place")(lambda env: 7)).call, PLACE, Order("tea"))
    assert (error.code, error.may_have_run) == (ErrorCode.INVALID_RESPONSE, True)


@pytest.mark.parametrize("payload", [{"qty": 1}, Order("tea", "2"), "tea", None])
def test_a_wrong_payload_is_refused(make_host, payload):
    assert error_of(make_host(quote).call, QUOTE, payload).code == ErrorCode.VALIDATION_ERROR


def test_a_contract_of_none_takes_no_payload(make_host):
    host = make_host(NOW.handler(name="clock")(lambda: 12))
    assert host.call(NOW) == host.call(NOW, {}) == 12
    for payload in (0, [], {"a": 1}, numpy.zeros(3)):
        assert error_of(host.call, NOW, payload).code == ErrorCode.VALIDATION_ERROR


def test_forbid_extra_refuses_an_unknown_key(make_router):
    exact = Intent[Order, None]("exact", forbid_extra=True)
    router = make_router(agent(exact)(lambda env: None))
    assert "colour" in error_of(router.call, exact, {"sku": "tea", "colour": "red"}).message


def test_a_handler_may_return_an_error(make_host):
    @PLACE.handler()
    def closed(order: Order) -> str | ErrorInfo:
        return ErrorInfo("CLOSED", "We are closed.")

    error = error_of(make_host(closed).call, PLACE, Order("tea"))
    assert (error.code, error.may_have_run) == ("CLOSED", False)


def test_any_other_exception_is_the_cause_of_an_intent_error(make_host):
    bug = ZeroDivisionError()

    @PLACE.handler()
    def buggy(order: Order) -> str:
        raise bug

    with pytest.raises(IntentError) as caught:
        make_host(buggy).call(PLACE, Order("tea"))
    assert caught.value.__cause__ is bug


def test_a_contract_is_a_key_of_routes_and_a_name_for_explain(make_router):
    routes = {QUOTE: RoutingOptions(strategy="gather")}
    router = make_router(quote, quote_later, routes=routes)
    assert router.explain(QUOTE).strategy == "gather"
    assert len(router.send(QUOTE, Order("tea")).attempts) == 2


def test_call_takes_the_options_of_send_and_no_others(make_host):
    host = make_host(quote, agent(QUOTE, name="free")(lambda env: {"total": "0"}))
    assert host.call(QUOTE, Order("tea"), target_agent="free").total == 0
    with pytest.raises(TypeError, match="timeout"):
        host.call(QUOTE, Order("tea"), timout=1)


@pytest.mark.parametrize(
    ("other", "term"),
    [
        (Intent[str, Quote]("order.quote", effects="none"), "payload"),
        (Intent[Order, int]("order.quote", effects="none"), "result"),
        (Intent[Order, Quote]("order.quote"), "effects"),
        (Intent[Order, Quote]("order.quote", effects="none", raises=[OSError]), "raises"),
        (Topic[Order]("order.quote"), "topic"),
    ],
)
def test_two_contracts_that_disagree_are_refused(make_router, other, term):
    with pytest.raises(RegistrationError, match=f"disagree about .*{term}"):
        make_router(quote, agent(other, name="rival")(lambda env: None))


def test_another_version_may_have_other_types(make_router):
    second = Intent[str, int]("order.quote@2.0")
    router = make_router(quote, agent(second, name="second")(lambda env: 2))
    assert (router.call(second, "tea"), router.call(QUOTE, Order("tea")).total) == (2, 1.5)


def test_a_contract_in_emits_that_nobody_serves_is_reported(make_router):
    assert [each.kind for each in make_router(place).check()] == ["unserved_emit"]
    assert make_router(place, quote).check() == []


def test_a_typed_answer_crosses_the_wire_as_json(make_router):
    response = make_router(quote).send(QUOTE, Order("tea"))
    assert wire.load_response(wire.dump_response(response)).payload == {"total": "1.50"}


def test_a_call_leaves_nothing_for_the_collector(make_router):
    router = make_router(place, quote)
    router.call(PLACE, Order("tea"))
    gc.collect()
    gc.disable()
    try:
        router.call(PLACE, Order("tea"))
        assert gc.collect() == 0
    finally:
        gc.enable()


def test_an_event_of_a_typed_call_is_written_without_the_contract(make_router):
    tell = Intent[None, None]("tell")

    @tell.handler()
    def teller(context: AgentContext) -> None:
        context.publish("news")

    events = []
    make_router(teller).route(IntentEnvelope.create(tell), listener=Listener(events.append))

    assert wire.to_dict(events[0])["intent"] == {"name": "tell", "version": "1.0"}
