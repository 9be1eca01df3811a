"""Which request the code on an application's own threads belongs to.

Free-threaded Python 3.14 starts each thread with a copy of its starter's context variables.
"""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest

from intentrouter import (
    AgentDefinition,
    BaseAgent,
    IntentContext,
    LifecycleError,
    agent,
    aio,
    current_context,
)

ACME = IntentContext(tenant_id="acme")


@agent("whoami")
def whoami(env):
    return env.context.tenant_id


@pytest.fixture
def pool():
    with ThreadPoolExecutor(1) as pool:
        yield pool


def in_a_task(function):
    async def call():
        return function()

    return asyncio.run(call())


@pytest.mark.parametrize("run", [lambda job: job(), in_a_task], ids=["plain", "in a task"])
def test_a_pools_thread_does_not_stay_in_the_request_that_started_it(make_router, pool, run):
    started, finish = threading.Event(), threading.Event()

    @agent("slow")
    def slow(env):
        pool.submit(started.set)
        finish.wait(30)

    router = make_router(slow, whoami)
    with ThreadPoolExecutor(1) as acmes:
        acme = acmes.submit(router.send, "slow", context=ACME)
        assert started.wait(30)
        stranger = pool.submit(run, lambda: router.send("whoami")).result()
        finish.set()

    assert (stranger.unwrap(), stranger.metadata.causation_id) == (None, None)
    assert acme.result().follow_ups == ()


def test_a_thread_that_on_start_began_has_no_agents_context(make_router, pool):
    class Starter(BaseAgent):
        definition = AgentDefinition("starter", [])

        def on_start(self):
            pool.submit(int).result()

        def handle_intent(self, env): ...

    make_router(Starter()).start()

    with pytest.raises(LifecycleError, match="hand it over"):
        pool.submit(current_context).result()


def test_variables_that_come_with_a_job_keep_it_in_the_request(make_router, pool):
    @agent("plain")
    def plain(env):
        return pool.submit(copy_context().run, router.send, "whoami").result().unwrap()

    @aio.agent("awaiting")
    async def awaiting(env):
        return (await asyncio.to_thread(router.send, "whoami")).unwrap()

    router = make_router(plain, awaiting, whoami)

    assert [router.send(each, context=ACME).unwrap() for each in ("plain", "awaiting")] == [
        "acme"
    ] * 2
