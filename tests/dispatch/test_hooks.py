import threading

import attrs
import pytest

from intentrouter import (
    AgentResponse,
    ErrorInfo,
    IntentContext,
    IntentEnvelope,
    IntentMetadata,
    TokenUsage,
    agent,
    hookimpl,
)


@agent("outer")
def outer(env, context):
    context.emit_intent("inner")
    return AgentResponse.success(env.context.tags, usage=TokenUsage(input_tokens=5))


@agent("inner")
def inner(env):
    return "inner"


def plugin(hook, function, **options):
    name = f"intentrouter_{hook}"
    return type("Probe", (), {name: staticmethod(hookimpl(**options)(function))})()


def names(response):
    return [each.metadata.agent for each in response.walk()]


def tagging(tag, **options):
    def admit(envelope):
        context = IntentContext(tags=[*envelope.context.tags, tag])
        return attrs.evolve(envelope, context=context)

    return plugin("admit", admit, **options)


def test_the_hooks_run_in_their_order_for_roots_and_follow_ups(make_router):
    events = []

    class Everything:
        @hookimpl
        def intentrouter_admit(self, envelope, is_root):
            events.append(f"admit {envelope.intent} {is_root}")

        @hookimpl(wrapper=True)
        def intentrouter_route(self, envelope):
            events.append(f"route {envelope.intent}")
            return (yield)

        @hookimpl(wrapper=True)
        def intentrouter_handle(self, definition):
            response = yield
            events.append(f"handled {definition.name}")
            return response

        @hookimpl
        def intentrouter_routed(self, envelope, response):
            events.append(f"routed {envelope.metadata.trace_id == response.metadata.trace_id}")

        @hookimpl
        def intentrouter_shutdown(self, router):
            events.append(f"shutdown {router.agents['outer'].state}")

    router = make_router(outer, inner, plugins=[Everything()])
    assert names(router.send("outer")) == ["outer", "inner"]
    router.close()
    router.close()
    assert router.send("outer").error.code == "CANCELLED"

    assert events == [
        *["admit outer True", "route outer", "admit inner False", "route inner"],
        *["handled inner", "routed True", "handled outer", "routed True", "shutdown terminated"],
    ]


def test_each_admit_sees_the_envelope_of_the_one_before(make_router):
    plugins = [
        tagging("first", tryfirst=True),
        tagging("a"),
        tagging("b"),
        tagging("z", trylast=True),
    ]

    assert make_router(outer, plugins=plugins).send("outer").payload == ("first", "b", "a", "z")


def test_admit_may_replace_the_ids(make_router):
    metadata = IntentMetadata(request_id="mine")
    renaming = plugin("admit", lambda envelope: attrs.evolve(envelope, metadata=metadata))

    stamp = make_router(inner, plugins=[renaming]).send("inner").metadata

    assert (stamp.request_id, len(stamp.trace_id)) == ("mine", 32)


@pytest.mark.parametrize("intent", ["inner", "unknown"])
def test_a_refusal_comes_before_any_cache_and_is_observed(make_router, intent):
    seen = []
    router = make_router(
        inner,
        plugins=[
            plugin("admit", lambda: ErrorInfo("UNAUTHORIZED", "Who are you?")),
            plugin("route", lambda: AgentResponse.success("cached"), tryfirst=True),
            plugin("routed", lambda response: seen.append(response)),
        ],
    )

    response = router.send(intent)

    assert (response.error.message, response.attempts) == ("Who are you?", ())
    assert seen == [response]


@pytest.mark.parametrize("hook", ["route", "handle"])
@pytest.mark.parametrize("trace_id", [None, "the same"])
def test_a_cache_hit_is_stamped_anew_without_its_tree_or_usage(make_router, hook, trace_id):
    cache = {}

    def caching(envelope):
        if envelope.intent not in cache:
            cache[envelope.intent] = yield
        return cache[envelope.intent]

    router = make_router(outer, inner, plugins=[plugin(hook, caching, wrapper=True)])
    envelope = IntentEnvelope.create("outer", trace_id=trace_id)

    miss, hit, other = router.route(envelope), router.route(envelope), router.send("outer")

    assert (names(miss), miss.total_usage.total_tokens) == (["outer", "inner"], 5)
    assert names(hit) == [None if hook == "route" else "outer"]
    assert (hit.payload, hit.total_usage.total_tokens) == (miss.payload, 0)
    assert hit.metadata.started_at > miss.metadata.started_at
    assert other.metadata.request_id != miss.metadata.request_id


@pytest.mark.parametrize("hook", ["route", "handle"])
@pytest.mark.parametrize(
    "replace",
    [lambda old: AgentResponse.success("new"), lambda old: attrs.evolve(old, payload="new")],
)
def test_a_wrapper_that_replaces_the_answer_hides_no_work(make_router, hook, replace):
    def wrapper(envelope):
        response = yield
        return replace(response) if envelope.intent == "outer" else response

    response = make_router(outer, inner, plugins=[plugin(hook, wrapper, wrapper=True)]).send(
        "outer"
    )

    assert (response.payload, response.total_usage.total_tokens) == ("new", 5)
    assert names(response)[-2:] == ["outer", "inner"]


def raises_before():
    raise ValueError("hunter2")
    yield


def raises_after():
    yield
    raise ValueError("hunter2")


def forgets_to_return():
    yield


def yields_twice():
    yield
    yield


@pytest.mark.parametrize(
    ("hook", "function", "wrapper", "says"),
    [
        ("admit", lambda: 1 / 0, False, "raised ZeroDivisionError"),
        ("admit", lambda: True, False, "returned bool"),
        ("admit", lambda: IntentEnvelope.create("other"), False, "the same intent"),
        *[
            (hook, *case)
            for hook in ("route", "handle")
            for case in [
                (lambda: 1 / 0, False, "raised ZeroDivisionError"),
                (lambda: {"a": 1}, False, "returned dict"),
                (raises_before, True, "raised ValueError"),
                (raises_after, True, "raised ValueError"),
                (forgets_to_return, True, "return (yield)"),
                (yields_twice, True, "raised RuntimeError"),
            ]
        ],
    ],
)
def test_a_faulty_hook_gives_a_plugin_error_that_names_it(
    make_router, hook, function, wrapper, says
):
    seen = []

    def watching():
        seen.append((yield))
        return seen[-1]

    router = make_router(inner)
    router.add_plugin(plugin(hook, function, wrapper=wrapper), name="faulty")
    router.add_plugin(plugin("route", watching, wrapper=True))

    response = router.send("inner")

    assert (response.error.code, response.error.final) == ("PLUGIN_ERROR", True)
    assert f"intentrouter_{hook} of plugin 'faulty'" in response.error.message
    assert says in response.error.message
    assert "hunter2" not in response.error.message
    assert seen == ([] if hook == "admit" else [response])


def test_an_observer_that_raises_disturbs_nobody(make_router, caplog):
    seen = []
    plugins = [
        plugin("routed", lambda response: seen.append(response.payload)),
        plugin("shutdown", lambda: seen.append("shutdown")),
        *[plugin(hook, lambda: 1 / 0) for hook in ("routed", "state_changed", "shutdown")],
    ]
    router = make_router(inner, plugins=plugins)

    assert router.send("inner").ok
    router.close()
    assert seen == ["inner", "shutdown"]
    assert "intentrouter_routed of plugin 'Probe-3' raised" in caplog.text


def test_a_propagated_exception_passes_through_the_wrappers(make_router):
    seen = []

    def wrapper():
        try:
            return (yield)
        except ZeroDivisionError as error:
            seen.append(error)
            raise

    plugins = [plugin("handle", lambda: 1 / 0), plugin("route", wrapper, wrapper=True)]
    router = make_router(inner, plugins=plugins, propagate=[ZeroDivisionError])

    with pytest.raises(ZeroDivisionError) as caught:
        router.send("inner")
    assert seen == [caught.value]


def test_the_handle_hook_runs_on_the_attempts_thread(make_router):
    threads = []
    where = agent("a", name="where")(lambda env: threading.get_ident())
    noting = plugin("handle", lambda: threads.append(threading.get_ident()))

    response = make_router(where, plugins=[noting]).send("a", timeout=30)

    assert threads == [response.payload] != [threading.get_ident()]


def test_what_a_hook_routes_is_a_request_of_its_own(make_router):
    def audit(envelope):
        if envelope.intent == "inner":
            audits.append(router.send("audit"))

    audits = []
    router = make_router(outer, inner, agent("audit", name="audit")(lambda env: None))
    router.add_plugin(plugin("routed", audit))

    assert names(router.send("outer")) == ["outer", "inner"]
    assert [each.metadata.causation_id for each in audits] == [None]


@pytest.mark.parametrize(
    "admit", [lambda envelope, is_root=False: deny(is_root), lambda *, is_root: deny(is_root)]
)
def test_an_argument_with_a_default_or_by_keyword_gets_its_value(make_router, admit):
    assert make_router(inner, plugins=[plugin("admit", admit)]).send("inner").error.code == "NO"


def deny(is_root):
    return ErrorInfo("NO", "no") if is_root else None


def test_admit_cannot_cut_a_request_off_from_its_place_or_its_parent(make_router):
    def start_anew(envelope):
        return IntentEnvelope.create(envelope.intent, context=IntentContext(tenant_id="acme"))

    echo = agent("inner", name="echo")(lambda env: env)
    router = make_router(outer, echo, plugins=[plugin("admit", start_anew)], environment="prod")

    response = router.send("outer")

    seen = response.follow_ups[0].payload
    assert (seen.context.tenant_id, seen.context.environment) == ("acme", "prod")
    assert (
        seen.metadata.causation_id == seen.metadata.correlation_id == response.metadata.request_id
    )
    assert seen.routing_metadata.call_chain == ("outer",)


@pytest.mark.parametrize("hook", ["route", "handle"])
@pytest.mark.parametrize(
    ("change", "tokens", "failures"),
    [
        (lambda old: AgentResponse.success([old.payload], usage=old.usage), 5, 0),
        (lambda old: AgentResponse.success(usage=TokenUsage(input_tokens=2)), 7, 0),
        (lambda old: attrs.evolve(old, error=ErrorInfo("UNSAFE", "no")), 5, 1),
    ],
)
def test_a_changed_response_is_counted_once(make_router, hook, change, tokens, failures):
    def wrapper(envelope):
        response = yield
        return change(response) if envelope.intent == "outer" else response

    response = make_router(outer, inner, plugins=[plugin(hook, wrapper, wrapper=True)]).send(
        "outer"
    )

    assert (response.total_usage.total_tokens, len(response.failures)) == (tokens, failures)


def changing(hook, change):
    def wrapper():
        return change((yield))

    return plugin(hook, wrapper, wrapper=True)


@pytest.mark.parametrize("hook", ["route", "handle"])
def test_a_reworded_error_is_still_one_failure_of_the_same_agent(make_router, hook):
    refusing = agent("a", name="a")(lambda env: ErrorInfo("MINE", "no"))
    polite = changing(hook, lambda old: attrs.evolve(old, error=ErrorInfo("MINE", "Sorry.")))

    response = make_router(refusing, plugins=[polite]).send("a")

    assert (response.error.message, response.metadata.agent) == ("Sorry.", "a")
    assert len(response.failures) == 1


def test_hooks_can_correct_usage_and_cannot_lose_each_others(make_router):
    usage = TokenUsage(input_tokens=7)
    meter = changing("handle", lambda old: attrs.evolve(old, usage=usage))
    paid = plugin("route", lambda: AgentResponse.success(usage=usage))
    veto = changing("route", lambda old: AgentResponse.failure(ErrorInfo("NO", "no")))

    assert make_router(inner, plugins=[meter]).send("inner").total_usage == usage
    assert make_router(plugins=[paid, veto]).send("inner").total_usage == usage


def test_a_wrong_header_is_logged_against_its_plugin(make_router, caplog):
    proxy = agent("a", name="proxy")(lambda env, context: context.forward().metadata.headers)
    plugins = [plugin("forward", lambda: {"good": "1"}), plugin("forward", lambda: {"bad": 1})]

    assert make_router(proxy, plugins=plugins).send("a").payload == {"good": "1"}
    assert "intentrouter_forward of plugin 'Probe-2'" in caplog.text


def test_a_wrapper_that_raises_keeps_the_agents_error_as_the_cause(make_router):
    refusing = agent("a", name="a")(lambda env: ErrorInfo("MINE", "no"))
    router = make_router(refusing, plugins=[plugin("handle", raises_after, wrapper=True)])

    assert router.send("a").error.cause.code == "MINE"


def test_a_wrapper_cannot_swallow_an_interrupt(make_router):
    def swallow():
        try:
            return (yield)
        except BaseException:
            return AgentResponse.success()

    @agent("a")
    def interrupted(env):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        make_router(interrupted, plugins=[plugin("route", swallow, wrapper=True)]).send("a")


def test_hooks_that_route_without_end_are_stopped(make_router):
    answers = []
    auditors = [plugin("routed", lambda: answers.append(router.send("inner"))) for _ in range(2)]
    router = make_router(inner, plugins=auditors)

    assert router.send("inner").ok
    assert {each.error and each.error.code for each in answers} == {None, "HOP_LIMIT_EXCEEDED"}
    assert len(answers) == 2 + 4 + 8 + 16 + 32


def test_many_wrappers_leave_room_for_the_whole_depth(make_router):
    def passing():
        return (yield)

    plugins = [plugin(hook, passing, wrapper=True) for hook in ("route", "handle") * 10]
    looping = agent("a", name="a")(lambda env, context: context.emit_intent("a"))

    assert "max_depth=32" in make_router(looping, plugins=plugins).send("a").error.message
