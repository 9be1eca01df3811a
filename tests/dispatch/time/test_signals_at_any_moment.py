"""A signal can land between any two steps of a route. These tests aim at all of them."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")

SETUP = """
import random, signal, threading
from intentrouter import Router, agent, hookimpl

class Watcher:
    @hookimpl(wrapper=True)
    def intentrouter_handle(self):
        return (yield)

random.seed(0)
quick = agent("a", name="a", max_concurrency=1)(lambda env: 1)
timed = agent("b", name="b", timeout=60)(lambda env: 1)

def soon(handler):
    signal.signal(signal.SIGALRM, handler)
    # Again later, since Python drops an exception that is raised in a weak reference's callback.
    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-4, 1e-3), 5)
"""


def run(script):
    subprocess.run([sys.executable, "-c", SETUP + script], check=True, timeout=120)


def test_an_exception_from_a_signal_leaves_the_thread_the_agent_and_the_workers_usable():
    run("""
class Interrupt(BaseException): ...

def interrupt(*_):
    raise Interrupt

for plugins in ([], [Watcher()]):
    router = Router([quick, timed], plugins=plugins, max_workers=16)
    assert router.send("a").ok and router.send("b").ok
    for intent in "ab" * 400:
        try:
            soon(interrupt)
            while True:
                router.send(intent)
        except Interrupt:
            signal.alarm(0)
        assert router.send("a").ok
        while router.send("b").error:  # until abandoned calls have given their workers back
            pass
    other = threading.Thread(target=lambda: (router.send("a"), router.send("b"), router.close()))
    other.start()  # it would hang on a lock that this thread was left with
    other.join()
""")


def test_a_signal_handler_can_close_the_router_at_any_moment():
    run("""
for _ in range(300):
    router = Router([timed])
    router.send("b")
    soon(lambda *_: router.close(timeout=0))
    while router.send("b").ok:
        pass
    signal.alarm(0)
    router.close()
""")
