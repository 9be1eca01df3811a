import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from queue import SimpleQueue

import pytest

from intentrouter import AgentState, LifecycleError, Router, ShutdownReason, agent

SOON = 0.25  # long enough for the attempt to get going, on a busy machine too

user = ContextVar("user", default=None)


@agent("job", node_priority=200)
def backup(env):
    return "backup"


def test_a_sleeping_primary_hands_over_on_time_and_the_script_exits_at_once(run_script):
    lines = run_script("""
        import time
        from intentrouter import Router, agent

        @agent("ask", effects="repeatable", node_priority=1, timeout=0.1)
        def primary(env, context):
            time.sleep(60)
            context.emit_intent("charge")

        @agent("ask")
        def backup(env):
            return "from the backup"

        @agent("charge")
        def charge(env):
            print("charged")

        with Router([primary, backup, charge]) as router:
            response = router.send("ask", strategy="fallback")
        print(response.payload)
        print(response.attempts[0].error.code)
        Router([primary]).send("ask")  # a router that nobody closes holds nothing up either
    """)
    assert lines == ["from the backup", "AGENT_TIMEOUT"]


@pytest.mark.parametrize(("declared", "asked"), [(0.02, None), (None, 0.02), (0.02, 9), (9, 0.02)])
def test_the_lesser_timeout_releases_the_caller(hung, declared, asked):
    with Router([hung(timeout=declared)]) as router:
        response = router.send("job", timeout=asked)
    error = response.error
    assert (error.code, error.retryable, error.final) == ("AGENT_TIMEOUT", True, False)
    assert error.message == "Agent 'hung' did not answer within timeout=0.02 seconds."
    assert response.metadata.decision_path == ("hung",)
    assert response.metadata.duration >= 0.02


def test_each_attempt_of_a_fallback_gets_the_whole_timeout(hung):
    with Router([hung("a"), hung("b")]) as router:
        attempts = router.send("job", strategy="fallback", timeout=0.03).attempts
    assert [each.metadata.duration >= 0.03 for each in attempts] == [True, True]


def test_a_timeout_cut_short_by_the_deadline_ends_the_fallback(hung):
    with Router([hung(), backup]) as router:
        response = router.send("job", strategy="fallback", timeout=60, deadline=SOON)
    assert response.error.code == "DEADLINE_EXCEEDED"
    assert response.metadata.decision_path == ("hung",)


def test_a_huge_timeout_is_as_good_as_none():
    with Router([backup]) as router:
        assert router.send("job", timeout=1e200).ok
        router.pause("backup", timeout=1e200)
        router.close(timeout=1e200)


def test_an_answer_after_the_cutoff_is_a_timeout_and_its_follow_up_never_runs():
    ran, late = [], SimpleQueue()

    @agent("spin")
    def spinner(env, context):
        while not context.is_stopping():  # keeps the interpreter, so the caller cannot yet wake
            pass
        late.put(context.emit_intent("charge"))

    with Router([spinner, agent("charge", name="charge")(lambda env: ran.append(env))]) as router:
        assert router.send("spin", timeout=SOON).error.code == "AGENT_TIMEOUT"
        assert late.get(timeout=15).error.code == "CANCELLED"
    assert not ran


def test_an_abandoned_call_keeps_its_finished_follow_ups_and_gets_no_more():
    woken, late, steps = threading.Event(), SimpleQueue(), []

    @agent("plan")
    def planner(env, context):
        context.add_metadata("stage", 1)
        context.emit_intent("step", "early")
        woken.wait(15)
        env.payload["edited"] = True
        tries = [context.emit_intent("step", "late"), router.send("step", "late")]
        late.put((context.is_stopping(), [each.error.code for each in tries]))

    step = agent("step", name="step")(lambda env: steps.append(env.payload))
    payload = {}
    with Router([planner, step]) as router:
        response = router.send("plan", payload, timeout=SOON)
        woken.set()
        assert late.get(timeout=15) == (True, ["CANCELLED", "CANCELLED"])
    assert (steps, payload) == (["early"], {})
    assert [each.ok for each in response.follow_ups] == [True]
    assert response.metadata.extra == {"stage": 1}


@pytest.mark.parametrize("options", [{}, {"timeout": 60}, {"strategy": "gather"}])
def test_a_follow_up_in_flight_is_abandoned_with_its_emitter(hung, options):
    stuck = hung()
    relay = agent("relay", name="relay")(lambda env, ctx: ctx.emit_intent("job", **options))
    with Router([relay, stuck]) as router:
        response = router.send("relay", timeout=SOON)
        assert stuck.entered().is_stopping()
    assert [(each.metadata.agent, each.error.code) for each in response.walk()] == [
        ("relay", "AGENT_TIMEOUT"),
        ("hung", "CANCELLED"),
    ]


def test_an_abandoned_call_is_still_in_flight_but_holds_up_no_close(hung):
    stuck = hung(max_concurrency=1)
    router = Router([stuck])
    router.send("job", timeout=SOON)
    stuck.entered()
    assert stuck.state is AgentState.PROCESSING
    assert router.send("job").error.code == "AGENT_BUSY"
    with pytest.raises(LifecycleError, match="calls in flight"):
        router.pause("hung", timeout=0)
    with ThreadPoolExecutor() as pool:
        pool.submit(router.close).result(15)
    assert stuck.hooks == [ShutdownReason.TIMEOUT]


def test_unregister_stops_waiting_when_the_call_is_abandoned(hung):
    stuck = hung()
    with Router([stuck]) as router, ThreadPoolExecutor() as pool:
        call = pool.submit(router.send, "job", timeout=SOON)
        stuck.entered()
        pool.submit(router.unregister, "hung").result(15)
        assert call.result().error.code == "AGENT_TIMEOUT"
    assert stuck.hooks == [ShutdownReason.TIMEOUT]


def test_the_callers_context_variables_arrive_and_none_lingers():
    @agent("who")
    def who(env):
        seen = user.get()
        user.set("set by the agent")
        return seen, threading.current_thread()

    with Router([who]) as router:
        token = user.set("ada")
        first, worker = router.send("who", timeout=60).payload
        assert user.get() == "ada"
        user.reset(token)
        assert router.send("who", timeout=60).payload == (None, worker)
    assert first == "ada"
    assert worker.daemon
    assert worker is not threading.current_thread()


@pytest.mark.parametrize("kind", [SystemExit, TimeoutError])
def test_what_passes_through_route_passes_from_a_worker_too(kind):
    @agent("raise")
    def raiser(env):
        raise kind

    with Router([raiser, backup], propagate=[TimeoutError], max_workers=1) as router:
        with pytest.raises(kind):
            router.send("raise", timeout=60)
        assert router.send("job", timeout=60).ok


def test_a_timeout_that_runs_out_as_the_worker_starts_is_no_cancellation(make_router):
    router, interval = make_router(agent("job")(lambda env: None)), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        errors = [router.send("job", timeout=1e-6 * (1 + n % 50)).error for n in range(1500)]
    finally:
        sys.setswitchinterval(interval)

    assert {error.code for error in errors if error} - {"AGENT_BUSY"} == {"AGENT_TIMEOUT"}
