import pytest

from intentrouter import ErrorInfo, Router, RoutingOptions, agent, hookimpl, wire
from intentrouter_text import TextRouter

SAID = {"text": "don't cancel my order", "order": 17}


def canceller(ran, name="cancel", **fields):
    cancel = agent("order.cancel", name=name, examples=["cancel my order"], **fields)
    return cancel(lambda env: ran.append(name))


@pytest.mark.parametrize("effects", [None, "once", "repeatable"])
def test_an_intent_that_may_change_something_is_only_proposed(text_router, effects):
    ran = []
    llm = agent("text.route", name="llm")(lambda env: ran.append("llm"))
    router = text_router(canceller(ran, effects=effects), llm)
    response = router.send("text.route", SAID, strategy="fallback")
    error = wire.load_response(wire.dump_response(response)).error
    assert (error.code, error.may_have_run, ran) == ("NEEDS_CONFIRMATION", False, [])
    assert error.details == {"intent": "order.cancel", "payload": SAID}
    assert router.send(error.details["intent"], error.details["payload"]).ok
    assert ran == ["cancel"]


@pytest.mark.parametrize("strategy", ["fallback", "broadcast"])
def test_no_agent_runs_if_any_that_could_get_the_text_has_effects(strategy):
    ran = []
    agents = [canceller(ran, "look", effects="none", node_priority=1), canceller(ran)]
    routes = {"order.cancel": RoutingOptions(strategy=strategy)}
    with Router(agents, plugins=[TextRouter(None)], routes=routes) as router:
        assert router.send("text.route", SAID).error.code == "NEEDS_CONFIRMATION"
    assert ran == []


def test_an_agent_that_a_plugin_pins_does_not_act_on_a_guess():
    class Pin:
        @hookimpl
        def intentrouter_after_admit(self, request, is_root):
            if not is_root:
                request.pin("cancel")

    ran = []
    agents = [canceller(ran, "look", effects="none", node_priority=1), canceller(ran)]
    with Router(agents, plugins=[TextRouter(None), Pin()]) as router:
        assert router.send("text.route", SAID).error.code == "NEEDS_CONFIRMATION"
    assert ran == []


@pytest.mark.parametrize("effects", ["none", "once"])
def test_an_intent_behind_a_root_gate_is_neither_run_nor_proposed(effects):
    class StaffOnly:
        @hookimpl
        def intentrouter_admit(self, envelope, is_root):
            if is_root and envelope.intent.name == "order.cancel":
                return ErrorInfo("UNAUTHORIZED", "For staff.")
            return None

    ran = []
    plugins = [TextRouter(None), StaffOnly()]
    with Router([canceller(ran, effects=effects)], plugins=plugins) as router:
        response = router.send("text.route", SAID)
    assert (response.error.code, ran) == ("UNAUTHORIZED", [])
    assert response.error.details == response.metadata.extra == {}
