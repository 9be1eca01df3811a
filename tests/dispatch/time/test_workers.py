import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from intentrouter import Router, agent


@agent("thread")
def thread_of(env):
    return threading.current_thread()


def test_hundreds_of_calls_to_a_hung_agent_leave_the_others_served(hung):
    before = set(threading.enumerate())
    stuck = hung()
    with Router([stuck, thread_of], max_workers=16) as router:
        codes = Counter(router.send("job", timeout=0.02).error.code for _ in range(400))
        assert set(codes) == {"AGENT_TIMEOUT", "AGENT_BUSY"}
        assert all(router.send("thread", timeout=60).ok for _ in range(50))
        assert len(set(threading.enumerate()) - before) <= 16


def test_an_agent_gets_half_the_workers_at_most_and_gets_them_back(hung):
    stuck = hung()
    with Router([stuck], max_workers=8) as router, ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(router.send, "job", timeout=60) for _ in range(4)]
        for _ in calls:
            stuck.entered()
        error = router.send("job", timeout=1).error
        stuck.awake.set()
        assert (error.code, error.retryable) == ("AGENT_BUSY", True)
        assert "max_workers=8" in error.message
        assert all(call.result().ok for call in calls)
        assert router.send("job", timeout=60).ok


@pytest.mark.parametrize("max_workers", [1, 2, 3, 256])
def test_nested_gathers_never_deadlock(max_workers):
    def fan_out(env, context):
        return (
            context.emit_intent("level", env.payload - 1, strategy="gather") if env.payload else 0
        )

    agents = [agent("level", name=name)(fan_out) for name in "abc"]
    with Router(agents, max_workers=max_workers) as router, ThreadPoolExecutor() as pool:
        response = pool.submit(router.send, "level", 2, strategy="gather").result(15)
    assert len(response.attempts) == 3
    codes = {each.error.code for each in response.failures}
    assert codes == (set() if max_workers == 256 else {"AGENT_BUSY"})


def test_one_worker_serves_timed_calls_in_a_row_and_ends_with_the_router():
    with Router([thread_of], max_workers=1) as router:
        [worker] = {router.send("thread", timeout=60).unwrap() for _ in range(200)}
    assert not worker.is_alive()


def test_a_worker_that_is_busy_at_close_ends_with_its_call(hung):
    before = set(threading.enumerate())
    stuck = hung()
    with Router([stuck]) as router:
        router.send("job", timeout=0.01)
        [worker] = set(threading.enumerate()) - before
    stuck.awake.set()
    worker.join(15)
    assert not worker.is_alive()


def test_a_router_that_needs_no_worker_starts_no_thread():
    before = set(threading.enumerate())
    with Router([thread_of]) as router:
        assert router.send("thread", deadline=60).payload is threading.current_thread()
        assert set(threading.enumerate()) <= before


def test_a_system_with_no_thread_to_give_means_busy(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    with Router([thread_of], max_workers=1) as router:
        with monkeypatch.context() as patched:
            patched.setattr(threading.Thread, "start", refuse)
            assert router.send("thread", timeout=60).error.code == "AGENT_BUSY"
        assert router.send("thread", timeout=60).ok


def test_an_agent_that_hangs_in_follow_ups_cannot_take_the_workers_of_all_its_emitters(make_router):
    release, arrivals = threading.Event(), threading.Semaphore(0)

    @agent("hung")
    def hung(env):
        arrivals.release()
        release.wait()

    def emit(env, context):
        try:
            return context.emit_intent("hung")
        finally:
            arrivals.release()

    emitters = [agent(f"e{n}", name=f"e{n}", timeout=0.05)(emit) for n in range(8)]
    healthy = agent("ok", name="healthy", timeout=60)(lambda env: 1)
    router = make_router(hung, healthy, *emitters, max_workers=8)
    try:
        for n in range(8):
            router.send(f"e{n}")
            assert arrivals.acquire(timeout=60)
        assert router.send("ok").ok
    finally:
        release.set()
