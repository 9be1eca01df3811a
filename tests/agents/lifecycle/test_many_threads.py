import sys
import threading

import pytest

from intentrouter import AgentState, IntentContext, Router, agent

LEGAL = {
    "INITIALIZING": {"READY", "FAILED", "TERMINATING"},
    "READY": {"PROCESSING", "SUSPENDED", "TERMINATING"},
    "PROCESSING": {"READY", "WAITING", "FAILED", "TERMINATING"},
    "WAITING": {"PROCESSING", "READY", "TERMINATING"},
    "SUSPENDED": {"READY", "FAILED", "TERMINATING"},
    "TERMINATING": {"TERMINATED"},
}


@pytest.fixture(autouse=True)
def restless_scheduler():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def test_threads_that_make_the_first_route_together_start_each_agent_once(probe, journal, aside):
    router = Router([probe(name, work=lambda env: list(journal)) for name in "abc"])
    together = threading.Barrier(32)
    calls = [aside(lambda: (together.wait(), router.send("a"))[1]) for _ in range(32)]
    assert [call().payload for call in calls] == [["a start", "b start", "c start"]] * 32
    router.close()


def test_an_agent_serves_a_hundred_calls_at_once(probe, aside):
    all_inside = threading.Barrier(100, timeout=15)
    one = probe(work=lambda env: (all_inside.wait(), one.state)[1])
    with Router([one]) as router:
        calls = [aside(router.send, "a") for _ in range(100)]
        assert {call().payload for call in calls} == {AgentState.PROCESSING}
        assert one.state is AgentState.READY


def test_max_concurrency_holds_under_contention(probe, aside):
    places = threading.Semaphore(2)

    def work(env):
        assert places.acquire(blocking=False)
        one.emit_intent("nobody")
        places.release()

    one = probe(work=work, fields={"max_concurrency": 2})
    with Router([one]) as router:
        runs = [aside(lambda: [router.send("a") for _ in range(50)]) for _ in range(8)]
        codes = {each.error and each.error.code for run in runs for each in run()}
    assert codes - {"AGENT_BUSY"} == {None}


def test_routing_is_sound_while_agents_pause_resume_come_and_go(probe, moves, aside):
    @agent("front")
    def front(env, context):
        context.add_metadata("tenant", env.context.tenant_id)
        return context.emit_intent(env.payload["to"], timeout=env.payload["timeout"])

    def whose(env):
        return env.context.tenant_id, env.metadata.correlation_id

    def client(tenant):
        together.wait()
        count = 0
        while count < 8 or not done.is_set():
            count += 1
            to, timeout = ("steady", "passing")[count % 2], (None, None, 60)[count % 3]
            payload = {"to": to, "timeout": timeout}
            response = router.send("front", payload, context=IntentContext(tenant_id=tenant))
            assert response.metadata.extra == {"tenant": tenant}
            assert len(response.follow_ups) == 1
            if response.ok:
                assert response.payload == (tenant, response.metadata.request_id)
            else:
                assert response.error.code in ("AGENT_NOT_READY", "CAPABILITY_NOT_FOUND")
            seen_states.add(steady.state)

    steady = probe("steady", work=whose)
    passers = [probe("passing", work=whose) for _ in range(20)]
    together, done, seen_states = threading.Barrier(33), threading.Event(), set()
    with Router([front, steady], plugins=[moves]) as router:
        clients = [aside(client, f"tenant-{number}") for number in range(32)]
        together.wait()
        try:
            for passer in passers:
                router.register(passer)
                router.pause("steady")
                router.resume("steady")
                router.unregister("passing")
        finally:
            done.set()
        for finished in clients:
            finished()
        assert steady.state is AgentState.READY

    assert {state.name for state in seen_states} <= {"READY", "PROCESSING", "SUSPENDED"}
    assert all(new in LEGAL[old] for _, old, new in moves)
    assert {each.state for each in [steady, *passers]} == {AgentState.TERMINATED}
    assert [each.events for each in passers] == [["start", "stop REQUESTED"]] * 20
