"""A router does not go on without a plugin, a setting or a guard that it was given."""

import pytest

from intentrouter import (
    AgentDefinition,
    AgentInitializationError,
    BaseAgent,
    ConfigError,
    ErrorInfo,
    IntentContext,
    Permission,
    PluginError,
    Router,
    agent,
    hookimpl,
)
from intentrouter.plugin_kit import IntentPattern

ADA = IntentContext(user_id="ada", session_id="s1")


@agent("billing.pay")
def payer(env):
    return env.context.user_id, env.context.session_id


class Limits:
    def __init__(self, pattern):
        self.pattern = IntentPattern(pattern)

    @hookimpl
    def intentrouter_started(self, router):
        served = [c.intent for a in router.agents.values() for c in a.definition.capabilities]
        if meant := self.pattern.likely_meant(served):
            raise ConfigError(f"The limit applies to nothing. Did you mean {meant!r}?")


def test_a_plugin_that_fails_to_load_stops_the_router():
    class Gate:
        @hookimpl
        def intentrouter_setup(self):
            raise OSError("no policy file")

    with pytest.raises(PluginError, match="'Gate' failed to load: OSError: no policy file"):
        Router([payer], plugins=[Gate()])


def test_an_agent_that_fails_to_start_stops_the_router(make_router):
    class Fragile(BaseAgent):
        definition = AgentDefinition("fragile", ["x"])
        handle_intent = on_start = lambda *_: 1 / 0

    router = make_router(payer, Fragile())

    with pytest.raises(AgentInitializationError, match="'fragile'"):
        router.start()
    assert router.send("billing.pay").error.code == "AGENT_NOT_READY"


MISTAKES = pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"config": {"plugins": {"gate": {}}}}, "not loaded. Remove its settings, or have it"),
        ({"config": {"agents": {"payor": {"timeout": 1}}}}, "Did you mean 'payer'?"),
        ({"config": {"routes": {"biling.pay": {"timeout": 1}}}}, "Did you mean 'billing.pay'?"),
        ({"config": {"routes": {"billing": {"timeout": 1}}}}, "Did you mean 'billing.*'?"),
        ({"config": {"routes": {"billing.*": {"fallback_agents": ["payr"]}}}}, "mean 'payer'?"),
        ({"plugins": [Limits("biling.*")]}, "Did you mean 'billing.*'?"),
    ],
)


@MISTAKES
def test_a_setting_that_is_surely_a_mistake_stops_the_start(make_router, arguments, says):
    with pytest.raises(ConfigError) as raised:
        make_router(payer, **arguments).start()
    assert says in str(raised.value)

    router = make_router(payer, **arguments)
    errors = [router.send("billing.pay").error for _ in range(2)]
    assert {(each.code, each.message) for each in errors} == {
        ("AGENT_NOT_READY", str(raised.value))
    }


@MISTAKES
def test_without_strict_it_is_one_warning(make_router, caplog, arguments, says):
    router = make_router(payer, strict=False, **arguments)

    assert all(router.send("billing.pay").ok for _ in range(2))
    (message,) = caplog.messages
    assert says in message


def test_a_setting_for_what_may_come_later_is_only_logged(make_router, caplog):
    config = {"agents": {"mailer": {"timeout": 1}}, "routes": {"mail.*": {"timeout": 1}}}
    router = make_router(payer, config=config, plugins=[Limits("mail.*")])

    assert router.send("billing.pay").ok
    assert [each.message for each in router.check()] == caplog.messages
    assert len(caplog.messages) == 2


@pytest.mark.parametrize(
    ("scope", "seen"), [("studio_and_node", (None, None)), ("standard", ("ada", "s1"))]
)
def test_the_user_and_the_session_are_seen_from_the_standard_scope_up(make_router, scope, seen):
    assert make_router(payer, max_scope=scope).send("billing.pay", context=ADA).payload == seen


def only_orders(params):
    return None if params["resource"] == "orders" else "not that one"


@pytest.mark.parametrize(
    ("held", "why_not"),
    [
        ({"constraints": {"resources": ["orders"]}}, "`resources` do not list"),
        ({"validate": only_orders}, "not that one"),
        ({"constraints": {"resources": ["orders", "users"]}, "validate": only_orders}, "not that"),
        ({"constraints": {"resources": ["orders"]}, "validate": lambda _: None}, "do not list"),
        ({"constraints": {"limit": 5}, "validate": only_orders}, "not that one"),
    ],
)
def test_require_and_can_access_both_enforce_the_whole_permission(make_router, held, why_not):
    asked = []

    @agent("read", permissions=[Permission("access:db", **held)])
    def reader(env, context):
        asked.append(context.can_access("db", env.payload))
        context.require("access:db", resource=env.payload)

    router = make_router(reader)
    allowed, refused = router.send("read", "orders"), router.send("read", "users")

    assert asked == [True, False]
    assert (allowed.ok, refused.error.code) == (True, "UNAUTHORIZED")
    assert why_not in refused.error.message


@pytest.mark.parametrize(
    "held",
    [
        {"constraints": {"max_amount": 5}},
        {"constraints": {"resource": ["orders"]}, "validate": lambda _: None},
    ],
)
def test_a_constraint_that_nothing_enforces_denies(make_router, held):
    @agent("read", permissions=[Permission("access:db", **held)])
    def reader(env, context):
        assert not context.can_access("db", "orders")
        context.require("access:db", resource="orders")

    error = make_router(reader).send("read").error

    assert error.code == "UNAUTHORIZED"
    assert "nothing enforces its constraint" in error.message


def test_a_follow_up_that_is_admitted_as_a_root_meets_a_roots_gate(make_router):
    class Gate:
        @hookimpl
        def intentrouter_before_admit(self, request):
            if request.envelope.metadata.source == "chat":
                request.admit_as_root()

        @hookimpl
        def intentrouter_admit(self, envelope, is_root):
            is_internal = is_root and envelope.intent == "billing.pay"
            return ErrorInfo("UNAUTHORIZED", "Internal.") if is_internal else None

    def pays(env, context):
        return context.emit_intent("billing.pay")

    emitters = [agent(name, name=name)(pays) for name in ("chat", "checkout")]
    router = make_router(payer, *emitters, plugins=[Gate()])

    assert router.send("checkout").ok
    assert router.send("chat").error.code == "UNAUTHORIZED"


def test_callers_do_not_see_the_text_of_a_plugins_exception_at_the_start(caplog):
    class Store:
        @hookimpl
        def intentrouter_started(self):
            raise OSError("postgresql://shop:hunter2@db")

    error = Router([payer], plugins=[Store()]).send("pay").error

    assert error.message == "intentrouter_started of plugin 'Store' raised OSError"
    assert "hunter2" in caplog.text
