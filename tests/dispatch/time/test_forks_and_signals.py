import os
import textwrap

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and POSIX signals")

PRELUDE = """
import os, signal, threading, time
from intentrouter import AgentDefinition, AgentResponse, BaseAgent, Router

PARENT = os.getpid()
entered = threading.Event()

def hang():
    if os.getpid() == PARENT:
        entered.set()
        time.sleep(60)

class Job(BaseAgent):
    def __init__(self, name, **fields):
        super().__init__(AgentDefinition(name, ["job"], **fields))

    def handle_intent(self, env):
        if env.payload:
            hang()
        return AgentResponse.success()

    def on_stop(self, reason):
        print(self.definition.name, reason.name, flush=True)

def aside(function, *args):
    threading.Thread(target=function, args=args, daemon=True).start()

def in_child(function):
    if os.fork() == 0:
        signal.alarm(15)
        print(function(), flush=True)
        os._exit(0)
    assert os.wait()[1] == 0

def signal_once_entered(number):
    aside(lambda: (entered.wait(), signal.pthread_kill(threading.main_thread().ident, number)))
"""


@pytest.fixture
def run(run_script):
    return lambda code: run_script(PRELUDE + textwrap.dedent(code))


def test_a_router_that_has_used_its_workers_works_in_a_forked_child(run):
    ok, *stops, child_id, parent_id = run("""
        router = Router([Job("a"), Job("b")])
        assert router.send("job", strategy="gather").ok

        def child():
            response = router.send("job", strategy="gather", timeout=10)
            print(response.ok)
            router.close()
            return response.metadata.request_id

        in_child(child)
        response = router.send("job", target_agent="a", timeout=10)
        assert response.ok
        print(response.metadata.request_id)
    """)
    assert (ok, stops) == ("True", ["b SYSTEM_SHUTDOWN", "a SYSTEM_SHUTDOWN"])
    assert child_id != parent_id


def test_the_parents_calls_and_pauses_in_flight_do_not_burden_the_child(run):
    assert run("""
        router = Router([Job("a", max_concurrency=1, timeout=50)], max_workers=1)
        aside(router.send, "job", "hang")
        entered.wait()
        in_child(lambda: (router.agents["a"].state.name, router.send("job").ok))

        router = Router([Job("a")])
        entered.clear()
        aside(router.send, "job", "hang")
        entered.wait()
        aside(router.pause, "a")
        while router.send("job").ok:
            time.sleep(0.001)
        in_child(lambda: (router.send("job").ok, router.close())[0])
    """) == ["('READY', True)", "a SYSTEM_SHUTDOWN", "True"]


def test_a_start_that_another_thread_had_under_way_is_taken_up_in_the_child(run):
    assert run("""
        class Slow(Job):
            def on_start(self):
                hang()

        router = Router([Slow("a"), Job("b")])
        aside(router.start)
        entered.wait()
        in_child(lambda: router.send("job", strategy="broadcast").ok)
    """) == ["True"]


@pytest.mark.parametrize("options", ["timeout=50", "strategy='parallel'"])
def test_ctrl_c_during_a_call_on_a_worker_reaches_the_caller_and_close_stops_all(run, options):
    assert run(f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        idle = Job("idle")
        idle.definition = AgentDefinition("idle", ["other"])
        try:
            with Router([idle, Job("busy")]) as router:
                signal_once_entered(signal.SIGINT)
                router.send("job", "hang", {options})
        except KeyboardInterrupt:
            print("interrupted")
    """) == ["busy TIMEOUT", "idle SYSTEM_SHUTDOWN", "interrupted"]


def test_a_signal_handler_can_close_the_router_under_a_timed_call(run):
    assert run("""
        router = Router([Job("a")])
        signal.signal(signal.SIGTERM, lambda *_: (router.close(), os._exit(0)))
        signal_once_entered(signal.SIGTERM)
        router.send("job", "hang", timeout=50)
    """) == ["a TIMEOUT"]
