import contextvars

import pytest

from intentrouter import (
    AgentResponse,
    IntentContext,
    IntentEnvelope,
    TokenUsage,
    agent,
    hookimpl,
)
from intentrouter.wire import dump_envelope, dump_response, load_envelope, load_response


@agent("work")
def worker(env, context):
    context.emit_intent("step")
    context.emit_intent("nobody")
    context.add_metadata("hops", context.hops_left())
    return AgentResponse.success(
        env.routing_metadata.call_chain[0], usage=TokenUsage(input_tokens=1)
    )


@agent("step")
def step(env):
    return AgentResponse.success(usage=TokenUsage(input_tokens=10))


@agent("start")
def start(env, context):
    return context.emit_intent("work").unwrap(), context.hops_left()


def outline(response):
    tree = [(each.metadata.agent, each.metadata.extra, each.ok) for each in response.walk()]
    return tree, response.payload, response.total_usage


def test_a_proxied_run_comes_out_as_a_local_one(make_router):
    far = make_router(worker, step)

    @agent("work", name="worker")
    def proxy(env, context):
        message = dump_envelope(context.forward())
        reply = contextvars.Context().run(lambda: dump_response(far.route(load_envelope(message))))
        context.adopt(load_response(reply))
        return context.adopt(load_response(reply))  # what it has seen, it does not take twice

    local = make_router(start, worker, step, max_hops=20).send("start")

    assert outline(make_router(start, proxy, max_hops=20).send("start")) == outline(local)


def test_forward_carries_the_raw_payload_the_limits_and_the_context_up_to_max_scope(make_router):
    class AddHeader:
        @hookimpl
        def intentrouter_forward(self, envelope):
            return {"via": envelope.routing.target_agent}

    proxy = agent("a", name="proxy", input=float, context_scope="none")(lambda e, c: c.forward())
    router = make_router(proxy, plugins=[AddHeader()], max_scope="standard", max_hops=9)
    context = IntentContext(tenant_id="acme", baggage={"token": "s", "plan": "pro"})

    response = router.send("a", 3, context=context, deadline=50)

    sent = response.payload
    assert type(sent.payload) is int
    assert (sent.context.tenant_id, sent.context.baggage) == ("acme", {"plan": "pro"})
    assert (sent.routing.max_hops, sent.metadata.headers) == (9, {"via": "proxy"})
    assert sent.routing.deadline == pytest.approx(40, abs=10)
    assert sent.metadata.trace_id == response.metadata.trace_id


def test_a_follow_up_built_elsewhere_keeps_its_ids(make_router):
    built = IntentEnvelope.create("step", trace_id="made-elsewhere")
    router = make_router(agent("a", name="proxy")(lambda env, context: context.route(built)), step)

    response = router.send("a")

    stamp = response.follow_ups[0].metadata
    assert (stamp.request_id, stamp.trace_id) == (built.metadata.request_id, "made-elsewhere")
    assert stamp.causation_id == response.metadata.request_id


def test_a_hook_that_has_another_router_answer_keeps_its_tree_and_pays_its_hops(make_router):
    far = make_router(worker, step)

    class HandOver:
        @hookimpl
        def intentrouter_route(self, envelope, is_root, request):
            return None if is_root else request.restore(far.route(envelope))

    near = make_router(start, plugins=[HandOver()], max_hops=20).send("start")

    assert [each.metadata.agent for each in near.walk()] == ["start", "worker", "step", None]
    assert (near.payload, near.total_usage.total_tokens) == (("start", 17), 11)
