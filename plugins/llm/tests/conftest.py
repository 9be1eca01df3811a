import os
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from intentrouter import Router

sys.path.insert(0, str(Path(__file__).parent))

from llm_rigs import Provider


@pytest.fixture(autouse=True)
def no_accounts(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(name)


@pytest.fixture
def make_router():
    with ExitStack() as routers:

        def make(agents, *plugins, **arguments):
            router = Router(agents, plugins=plugins, **arguments)
            routers.callback(router.close, timeout=5)
            return router

        yield make


@pytest.fixture
def make_provider():
    with ExitStack() as servers:

        def make(protocol, *replies):
            server = servers.enter_context(Provider(protocol, replies))
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            servers.callback(server.shutdown)
            return server

        yield make


@pytest.fixture(params=["openai", "anthropic"])
def protocol(request):
    return request.param
