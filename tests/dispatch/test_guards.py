import asyncio
import logging

import attrs
import pytest

from intentrouter import (
    AgentMessage,
    ErrorInfo,
    IntentContext,
    IntentEnvelope,
    IntentError,
    IntentMetadata,
    Permission,
    agent,
    hookimpl,
)
from intentrouter.wire import dump_envelope, dump_response

SECRETS = ["mySecret", "PASSWORD", "x-token", "api_key", "Credentials", "authorization", "Cookie"]
CONTEXT = IntentContext(
    tenant_id="acme",
    project_id="p",
    studio_id="s",
    environment="e",
    node_id="n",
    priority="high",
    tags=["t"],
    baggage={"plan": "pro", **dict.fromkeys(SECRETS, "hunter2")},
    history=[AgentMessage("user", "Hi")],
)
ADDED_BY = {
    "none": ["priority", "tags", "headers", "request_id", "trace_id"],
    "correlation_only": ["correlation_id", "causation_id"],
    "node_and_correlation": ["node_id"],
    "studio_and_node": ["studio_id", "environment"],
    "standard": ["tenant_id", "project_id", "history", "plan"],
    "full": SECRETS,
}


def echo(**fields):
    return agent("echo", name="echo", **fields)(lambda env: env)


def asking(question, **fields):
    return agent("ask", name="asker", **fields)(lambda env, context: question(context))


def visible(env):
    seen = attrs.asdict(env.context, recurse=False) | attrs.asdict(env.metadata, recurse=False)
    seen |= seen.pop("baggage")
    return {name for name, value in seen.items() if value} - {"created_at"}


@pytest.mark.parametrize("capped_by", ["the definition", "the router", "the config"])
@pytest.mark.parametrize("scope", ADDED_BY)
def test_each_scope_adds_to_the_one_before(make_router, scope, capped_by):
    router = {
        "the definition": lambda: make_router(echo(context_scope=scope)),
        "the router": lambda: make_router(echo(context_scope="full"), max_scope=scope),
        "the config": lambda: make_router(
            echo(), config={"agents": {"echo": {"context_scope": scope}}}
        ),
    }[capped_by]()
    metadata = IntentMetadata(causation_id="c", headers={"h": "v"})

    seen = router.route(
        IntentEnvelope(intent="echo", payload={}, context=CONTEXT, metadata=metadata)
    ).payload

    scopes = list(ADDED_BY)[: list(ADDED_BY).index(scope) + 1]
    assert visible(seen) == {name for each in scopes for name in ADDED_BY[each]}
    assert seen.context.priority == "high"


def test_the_whole_context_passes_through_a_none_scope_agent(make_router):
    blind = asking(lambda context: context.emit_intent("echo"), context_scope="none")

    response = make_router(blind, echo(context_scope="full")).send("ask", context=CONTEXT)

    assert response.payload.context == CONTEXT
    assert response.payload.metadata.correlation_id == response.metadata.request_id


def test_the_router_fills_in_its_place_where_the_caller_did_not(make_router):
    router = make_router(echo(), node_id="n1", environment="prod", studio_id="s1")

    contexts = [None, IntentContext(environment="test", tenant_id="acme"), CONTEXT]
    seen = [router.send("echo", context=context).payload.context for context in contexts]

    assert [(each.node_id, each.environment, each.studio_id, each.tenant_id) for each in seen] == [
        ("n1", "prod", "s1", None),
        ("n1", "test", "s1", "acme"),
        ("n", "e", "s", "acme"),
    ]


def test_hooks_and_has_feature_see_the_context_uncut(make_router):
    seen = []

    class Watcher:
        @hookimpl
        def intentrouter_handle(self, envelope):
            seen.append(envelope.context)

    router = make_router(
        echo(feature="pro"),
        plugins=[Watcher()],
        has_feature=lambda feature, context: not seen.append(context),
        max_scope="none",
    )

    assert router.send("echo", context=CONTEXT).payload.context.tenant_id is None
    assert seen == [CONTEXT, CONTEXT]


@pytest.mark.parametrize(
    ("has_feature", "granted"),
    [
        (lambda feature, context: (feature, context.tenant_id) == ("pro", "acme"), True),
        (lambda feature, context: False, False),
        (lambda feature, context: 1 / 0, False),
        (lambda feature, context: asyncio.sleep(0), False),
        (None, False),
    ],
)
def test_a_feature_is_locked_unless_the_host_grants_it(make_router, has_feature, granted):
    free = agent("echo", name="free")(lambda env: "free")
    asker = asking(lambda context: context.has_feature("pro"))
    router = make_router(echo(feature="pro"), free, asker, has_feature=has_feature)

    response = router.send("echo", context=CONTEXT, strategy="fallback")

    assert response.metadata.agent == ("echo" if granted else "free")
    assert [each.error.code for each in response.failures] == ["LICENSE_REQUIRED"] * (not granted)
    assert router.send("ask", context=CONTEXT).payload is granted


def test_a_propagated_exception_passes_through_has_feature(make_router):
    router = make_router(
        echo(feature="pro"), has_feature=lambda *_: 1 / 0, propagate=[ZeroDivisionError]
    )

    with pytest.raises(ZeroDivisionError):
        router.send("echo")


@pytest.mark.parametrize(
    ("resource", "allowed"),
    [
        (("database", "orders"), True),
        (("database", "order"), False),
        (("database", ""), False),
        (("database",), False),
        (("queue",), True),
        (("queue", "anything"), True),
        (("vault", "anything"), False),
        (("files",), False),
    ],
)
def test_can_access(make_router, resource, allowed):
    held = [
        Permission("access:database", constraints={"resources": ["orders"]}),
        Permission("access:vault", constraints={"resources": []}),
        Permission("access:queue"),
    ]
    asker = asking(lambda context: context.can_access(*resource), permissions=held)

    assert make_router(asker).send("ask").payload is allowed


@pytest.mark.parametrize(
    ("held", "refusal"),
    [
        (Permission("refund"), None),
        (Permission("refund", validate=lambda p: None if p["amount"] < 100 else "too much"), None),
        (Permission("refund", validate=lambda params: "too much"), "too much"),
        (Permission("refund", validate=lambda params: False), "did not return None"),
        (Permission("refund", validate=lambda params: params["missing"]), "validate raised"),
        (Permission("other"), "does not hold"),
    ],
)
def test_require_fails_closed(make_router, held, refusal):
    done = []
    asker = asking(lambda c: done.append(c.require("refund", amount=5)), permissions=[held])

    response = make_router(asker).send("ask")

    assert response.ok == bool(done) == (refusal is None)
    if refusal:
        assert (response.error.code, response.error.final) == ("UNAUTHORIZED", True)
        assert refusal in response.error.message


def test_a_refusal_stands_even_if_the_agent_catches_it(make_router):
    def swallow(context):
        with pytest.raises(IntentError):
            context.require("refund")
        return "done anyway"

    response = make_router(asking(swallow)).send("ask")

    assert (response.error.code, response.payload) == ("UNAUTHORIZED", None)


@pytest.mark.parametrize(
    ("emits", "allowed"),
    [(None, True), (["echo"], True), (["*"], True), (["echo@2.0", "other"], False), ([], False)],
)
def test_an_agent_emits_only_what_it_declared(make_router, emits, allowed):
    asker = asking(lambda c: [c.emit_intent("echo"), router.send("echo")], emits=emits)
    router = make_router(asker, echo())

    codes = [each.error and each.error.code for each in router.send("ask").payload]

    assert codes == [None if allowed else "UNAUTHORIZED"] * 2


def test_secrets_reach_no_message_log_or_default_dump(make_router, caplog):
    @agent("typed", input=dict[str, int])
    def typed(env): ...

    @agent("ask", context_scope="full")
    def leaky(env, context):
        context.emit_intent("typed", env.payload)
        context.emit_intent("nobody", env.payload)
        raise ValueError("in-the-exception")

    envelope = IntentEnvelope.create("ask", {"card": "in-the-payload"}, context=CONTEXT)
    with caplog.at_level(logging.DEBUG):
        response = make_router(leaky, typed).route(envelope)

    assert len(response.failures) == 3
    shown = dump_response(response) + "".join(repr(each.error) for each in response.failures)
    assert not any(mark in shown for mark in ("hunter2", "in-the-payload", "in-the-exception"))
    assert "hunter2" not in dump_envelope(envelope) + caplog.text
    assert "in-the-payload" not in caplog.text


def test_secrets_stay_out_of_a_dump_inside_a_users_own_class():
    @attrs.frozen
    class Job:
        envelope: IntentEnvelope
        error: ErrorInfo

    metadata = IntentMetadata(headers={"Authorization": "hunter2"})
    inner = IntentEnvelope(intent="a", payload={}, context=CONTEXT, metadata=metadata)
    job = Job(inner, ErrorInfo("X", "m", exception=ValueError("hunter2")))

    dumped = dump_envelope(IntentEnvelope.create("job", job))

    assert "acme" in dumped
    assert "hunter2" not in dumped


def test_a_permission_does_not_widen_with_the_list_it_was_built_from():
    resources = ["orders"]
    permission = Permission("access:db", constraints={"resources": resources})
    resources.append("users")

    assert permission.constraints["resources"] == ["orders"]
