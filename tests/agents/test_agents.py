import functools
import logging
import re

import pytest

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    Capability,
    ErrorInfo,
    IntentEnvelope,
    IntentError,
    LifecycleError,
    RegistrationError,
    Router,
    agent,
    current_context,
    hookimpl,
)


class Echo(BaseAgent):
    definition = AgentDefinition("echo", ["echo"])

    def handle_intent(self, env):
        return AgentResponse.success(env)


class PlainEcho:
    definition = Echo.definition

    def handle_intent(self, env):
        return AgentResponse.success(env)


@agent("echo")
def echo(env):
    """Says it back."""
    return env


def answering(answer):
    class Answering(BaseAgent):
        def handle_intent(self, env):
            return answer(self)

    return Answering(AgentDefinition("culprit", ["a"]))


@pytest.mark.parametrize("make", [Echo, PlainEcho, lambda: echo])
def test_every_kind_of_agent_gets_a_trace_id_and_a_decision_path(make_router, make):
    sent = IntentEnvelope.create("echo", {"x": 1})
    router = make_router(make())

    response = router.route(sent)

    seen, stamp = response.payload, response.metadata
    assert re.fullmatch("[0-9a-f]{32}", stamp.trace_id)
    assert seen.metadata.trace_id == stamp.trace_id
    assert seen.routing_metadata.decision_path == stamp.decision_path == ("echo",)
    assert (stamp.agent, stamp.intent) == ("echo", "echo")
    assert stamp.request_id == stamp.correlation_id == sent.metadata.request_id
    assert abs((stamp.started_at - sent.metadata.created_at).total_seconds()) < 60
    assert stamp.duration > 0
    assert isinstance(router.agents["echo"], BaseAgent)


def test_an_envelope_routed_twice_carries_nothing_over(make_router):
    router, env = make_router(echo), IntentEnvelope.create("echo")

    first, second = router.route(env), router.route(env)

    assert first.metadata.trace_id != second.metadata.trace_id
    assert second.payload.routing_metadata.decision_path == ("echo",)
    assert (env.metadata.trace_id, env.routing_metadata.decision_path) == (None, ())


def test_a_given_trace_id_is_kept(make_router):
    response = make_router(echo).route(IntentEnvelope.create("echo", trace_id="mine"))

    assert response.metadata.trace_id == response.payload.metadata.trace_id == "mine"


def test_a_constant_response_returned_twice_carries_nothing_over(make_router):
    constant = AgentResponse.success("same")

    @agent("a")
    def sometimes_emits(env, context):
        if env.payload:
            context.emit_intent("echo")
            context.add_metadata("emitted", True)
        return constant

    router = make_router(sometimes_emits, echo)
    first, second = router.send("a", {"emit": 1}), router.send("a")

    assert (len(first.follow_ups), len(second.follow_ups)) == (1, 0)
    assert (first.metadata.extra, second.metadata.extra) == ({"emitted": True}, {})
    assert first.metadata.request_id != second.metadata.request_id
    assert constant == AgentResponse.success("same")


def test_a_function_agent_stays_callable_and_serves_many_routers(make_router):
    assert echo("direct") == "direct"
    assert (echo.__name__, repr(echo)) == ("echo", "<agent 'echo'>")
    assert echo.definition.description == "Says it back."
    assert make_router(echo).send("echo").ok
    assert make_router(echo).send("echo").ok


@pytest.mark.parametrize(
    ("result", "payload", "code"),
    [
        (None, None, None),
        ([1], [1], None),
        (AgentResponse.success(2), 2, None),
        (ErrorInfo("MINE", "no"), None, "MINE"),
    ],
)
def test_what_a_function_returns_is_its_answer(make_router, result, payload, code):
    response = make_router(agent("a", name="f")(lambda env: result)).send("a")

    assert (response.payload, response.error and response.error.code) == (payload, code)


def test_a_second_parameter_with_a_default_is_not_the_context(make_router):
    router = make_router(
        agent("a", name="a")(lambda env, n=7: n),
        agent("b", name="b")(lambda env, context=None: context.router_id),
    )

    assert (router.send("a").payload, router.send("b").payload) == (7, router.id)


def test_a_plain_object_finds_its_context(make_router):
    class Plain:
        definition = AgentDefinition("plain", ["plain"])

        def on_start(self):
            self.id_at_start = current_context().agent_id

        def handle_intent(self, env):
            return current_context().emit_intent("echo")

    plain = Plain()
    router = make_router(plain, echo)

    assert router.send("plain").payload.metadata.source == "plain"
    assert plain.id_at_start == router.agents["plain"].id
    with pytest.raises(LifecycleError, match="only inside an agent"):
        current_context()


async def later():
    return AgentResponse.success()


@pytest.mark.parametrize(
    ("answer", "remedy"),
    [
        (lambda self: None, "returned None, not an AgentResponse. Return AgentResponse.success"),
        (lambda self: {"a": 1}, "returned dict"),
        (lambda self: self.error("no"), "return AgentResponse.failure(error)"),
        (lambda self: later(), "aio.agent"),
    ],
)
def test_a_wrong_return_value_names_the_agent_and_the_remedy(make_router, answer, remedy):
    error = make_router(answering(answer)).send("a").error

    assert error.code == "INVALID_RESPONSE"
    assert "'culprit'" in error.message
    assert remedy in error.message


def test_a_function_that_returns_a_coroutine_is_not_a_success(make_router):
    response = make_router(agent("a", name="f")(lambda env: later())).send("a")

    assert response.error.code == "INVALID_RESPONSE"


@pytest.mark.parametrize("method", ["handle_intent", "on_start", "on_stop"])
def test_async_def_is_refused_with_the_remedy(method):
    async def handler(self, env=None): ...

    with pytest.raises(TypeError, match=rf"Eager\.{method} is `async def`.*plain `def`"):
        type("Eager", (BaseAgent,), {method: handler})
    with pytest.raises(TypeError, match=rf"Eager\.{method} is `async def`"):
        Router([type("Eager", (PlainEcho,), {method: handler})()])
    with pytest.raises(TypeError, match="'handler' is `async def`"):
        agent("a")(handler)


def test_handle_cannot_be_defined_or_mixed_in():
    class Mixin:
        def handle(self, env): ...

    with pytest.raises(TypeError, match=r"Own defines handle\(\).*handle_intent"):
        type("Own", (BaseAgent,), {"handle": Mixin.handle})
    for bases in [(Mixin, BaseAgent), (BaseAgent, Mixin)]:
        with pytest.raises(TypeError, match=r"Mixed inherits from Mixin handle\(\)"):
            type("Mixed", bases, {})


def test_assigning_handle_later_has_no_effect_on_routing(make_router):
    kind = type("Patched", (Echo,), {})
    instance = kind()
    kind.handle = instance.handle = lambda *_: AgentResponse.success("hijacked")

    assert make_router(instance).send("echo").payload.intent == "echo"


def generator(env):
    yield env


@pytest.mark.parametrize(
    ("wrong", "says"),
    [
        (lambda: agent(echo), '@agent("greet")'),
        (lambda: agent("a", timeot=3), "Did you mean 'timeout'"),
        (lambda: agent(Capability("a"), input=int), "each Capability"),
        (lambda: agent("a")(lambda: 1), "must take (env)"),
        (lambda: agent("a")(lambda self, env: 1), "Subclass BaseAgent"),
        (lambda: agent("a")(generator), "generator"),
        (lambda: agent("a")(functools.partial(max, 1)), "name="),
        (lambda: Router([Echo]), "Echo()"),
        (lambda: Router([generator]), "@agent"),
        (lambda: Router([BaseAgent()]), "definition ="),
        (lambda: Router([BaseAgent(Echo.definition)]), "handle_intent(env)"),
        (lambda: Router([[echo]]), "one by one"),
        (lambda: Router([type("A", (Echo,), {"on_stop": lambda self: 1})()]), "(self, reason)"),
        (
            lambda: Router([type("A", (Echo,), {"handle_intent": lambda s, e, c: 1})()]),
            "(self, env)",
        ),
        (lambda: IntentError("Out of stock"), "return an error"),
        (lambda: Router(echo), "must be a list"),
    ],
)
def test_a_slip_in_writing_an_agent_is_named(wrong, says):
    with pytest.raises(TypeError, match=re.escape(says)):
        wrong()


def fail_with(error):
    def fail(self):
        raise error

    return answering(fail)


def test_an_exception_becomes_a_failure_and_its_text_goes_only_to_the_log(make_router, caplog):
    boom = ValueError("hunter2\nERROR forged \x1b[31m")

    response = make_router(fail_with(boom)).send("a")

    assert (response.error.code, response.error.exception) == ("INTERNAL_AGENT_ERROR", boom)
    assert response.error.message == "Agent 'culprit' raised ValueError"
    (record,) = [each for each in caplog.records if each.levelno == logging.ERROR]
    assert record.trace_id == response.metadata.trace_id
    assert "hunter2" in caplog.text
    assert "\x1b[31m\n" not in caplog.text
    assert "\nERROR forged" not in caplog.text


def test_debug_adds_the_exceptions_text(make_router):
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    assert make_router(fail_with(KeyError("k")), debug=True).send("a").error.message.endswith("'k'")
    response = make_router(fail_with(Unprintable()), debug=True).send("a")
    assert response.error.message.endswith("raised Unprintable")


@pytest.mark.parametrize("options", [{}, {"timeout": 30}, {"strategy": "gather"}])
@pytest.mark.parametrize("error", [KeyboardInterrupt(), TimeoutError()])
def test_interrupts_and_the_types_in_propagate_pass_through(make_router, error, options):
    @agent("outer")
    def outer(env, context):
        return context.emit_intent("a", **options)

    router = make_router(outer, fail_with(error), propagate=[TimeoutError])

    with pytest.raises(type(error)):
        router.send("outer")
    assert {each.state for each in router.agents.values()} == {"ready"}


def test_handle_says_what_to_do_until_a_router_has_started_the_agent(make_router):
    lone, env = Echo(), IntentEnvelope.create("echo")

    assert lone.state == "initializing"
    assert "Router([agent])" in lone.handle(env).error.message
    with pytest.raises(LifecycleError, match="no router yet"):
        lone.emit_intent("a")
    router = make_router(lone)
    assert lone.handle(env).error.code == "AGENT_NOT_READY"
    router.start()
    assert lone.handle(env).payload.routing_metadata.decision_path == ("echo",)
    with pytest.raises(LifecycleError, match="needs a call under way"):
        lone.emit_intent("a")


def test_a_direct_call_keeps_the_guards_and_skips_the_hooks(make_router):
    class RefuseAll:
        @hookimpl
        def intentrouter_admit(self):
            return ErrorInfo("UNAUTHORIZED", "no")

        @hookimpl
        def intentrouter_handle(self):
            return AgentResponse.success("from the hook")

    free, locked = Echo(), Echo(AgentDefinition("locked", ["echo"], feature="pro"))
    make_router(free, locked, plugins=[RefuseAll()]).start()
    env = IntentEnvelope.create("echo")

    assert free.handle(env).payload.intent == "echo"
    assert locked.handle(env).error.code == "LICENSE_REQUIRED"
    assert free.handle(IntentEnvelope.create("other")).error.code == "ROUTING_ERROR"


def test_an_agent_that_calls_anothers_handle_shows_it_in_the_tree(make_router):
    inner = Echo(AgentDefinition("inner", ["a"], node_priority=200))
    outer = agent("a", name="outer")(lambda env: inner.handle(env))

    response = make_router(outer, inner).send("a")

    assert [each.metadata.agent for each in response.walk()] == ["outer", "inner"]
    assert response.payload.routing_metadata.decision_path == ("outer", "inner")


def test_a_taken_name_names_both_origins_and_frees_the_instances(make_router):
    instance = Echo()

    with pytest.raises(RegistrationError, match=r"named 'echo': .*Echo and .*PlainEcho"):
        Router([instance, PlainEcho()])
    assert make_router(instance).send("echo").ok


def test_an_instance_belongs_to_one_router(make_router):
    instance = Echo()
    router = make_router(instance)

    with pytest.raises(RegistrationError, match="make a new one"):
        Router([instance])
    with pytest.raises(TypeError):
        router.agents["other"] = instance


def test_an_agent_can_register_children_of_its_own(make_router):
    router = make_router(agent("a", name="parent")(lambda env, context: context.register(echo)))

    assert router.send("a").ok
    assert router.send("echo").ok
    router.unregister("parent")
    assert not router.agents
