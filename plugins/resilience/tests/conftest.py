import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from needs import need_program

from intentrouter import Router

sys.path.insert(0, str(Path(__file__).parent))

from resilience_rigs import Clock, Redis


@pytest.fixture
def make_router():
    """Builds routers from agents and plugins, and closes them after the test."""
    with ExitStack() as routers:

        def make(agents, *plugins, **arguments):
            router = Router(agents, plugins=plugins, **arguments)
            routers.callback(router.close, timeout=5)
            return router

        yield make


@pytest.fixture
def clock(monkeypatch):
    """The time of circuits, throttles and limits in memory. Only the test moves it."""
    clock = Clock()
    for name in ("_breaker.perf_counter", "_throttle.perf_counter", "_memory.time"):
        monkeypatch.setattr(f"intentrouter_resilience.{name}", clock)
    return clock


@pytest.fixture
def redis(tmp_path_factory):
    need_program("redis-server", "redis-server")
    server = Redis(tmp_path_factory.mktemp("redis"))
    server.start()
    yield server
    server.kill()


@pytest.fixture(params=["memory", "redis"])
def storage(request):
    return "memory://" if request.param == "memory" else request.getfixturevalue("redis").url
