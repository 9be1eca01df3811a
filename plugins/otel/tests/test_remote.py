"""Both ends of a real HTTP call."""

import threading
from contextlib import contextmanager
from wsgiref.simple_server import make_server

import pytest
from opentelemetry.trace import SpanKind

from intentrouter import AgentResponse, Router, TokenUsage, agent
from intentrouter_remote import http_agents, wsgi_app


@agent("ask")
def model(env, context):
    context.emit_intent("embed")
    usage = TokenUsage(input_tokens=100)
    if env.payload:
        return AgentResponse.failure(context.error("Cut short"), usage=usage)
    return AgentResponse.success(usage=usage)


@agent("embed")
def embedder(env):
    return AgentResponse.success(usage=TokenUsage(output_tokens=1))


@contextmanager
def served(agents, plugins):
    with (
        Router(agents, plugins=plugins) as router,
        make_server("127.0.0.1", 0, wsgi_app(router)) as server,
    ):
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield http_agents(f"http://127.0.0.1:{server.server_port}")
        finally:
            server.shutdown()


@pytest.mark.parametrize("fails", [False, True])
def test_a_remote_calls_tokens_are_counted_where_they_were_spent(sdk, far, fails):
    with (
        served([model, embedder], [far.plugin()]) as proxies,
        Router(proxies, plugins=[sdk.plugin()]) as host,
    ):
        assert host.send("ask", fails).total_usage.total_tokens == 101
    assert (sdk.tokens(), far.tokens(), far.tokens("output")) == (0, 100, 1)
    assert "gen_ai.usage.input_tokens" not in sdk.span("invoke_agent model").attributes


def test_the_host_counts_for_a_server_that_does_not(sdk):
    with served([model, embedder], []) as proxies, Router(proxies, plugins=[sdk.plugin()]) as host:
        host.send("ask")
    assert sdk.tokens() == 100


def test_a_sender_that_reports_nothing_gets_the_answer_unchanged(far):
    with served([model, embedder], [far.plugin()]) as proxies, Router(proxies) as host:
        assert host.send("ask").metadata.extra == {}


def test_a_client_span_is_the_parent_of_a_server_span(sdk, far):
    with (
        served([model, embedder], [far.plugin()]) as proxies,
        Router(proxies, plugins=[sdk.plugin()]) as host,
    ):
        host.send("ask")
    client, server = sdk.span("invoke_agent model"), far.span("route ask")
    assert (client.kind, server.kind) == (SpanKind.CLIENT, SpanKind.SERVER)
    assert server.parent.span_id == client.context.span_id
    assert [each.kind for each in (*sdk.spans(), *far.spans())].count(SpanKind.INTERNAL) == 4
