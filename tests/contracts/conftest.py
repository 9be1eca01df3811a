import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager

import pytest

from intentrouter import aio, per_request


class Ledger:
    """Services that note how they were opened and left."""

    def __init__(self):
        self.opened, self.left = [], []
        self.has_left = threading.Event()

    @contextmanager
    def _open(self, cls):
        service = cls()
        self.opened.append(service)
        try:
            yield service
        except BaseException as error:
            self.left.append(error)
            self.has_left.set()
            raise
        self.left.append("commit")

    def plain(self, cls):
        return per_request(lambda: self._open(cls))

    def awaited(self, cls):
        @asynccontextmanager
        async def open_it():
            await asyncio.sleep(0)
            with self._open(cls) as service:
                yield service
                await asyncio.sleep(0)

        return per_request(open_it)


@pytest.fixture
def ledger():
    return Ledger()


class AsyncHost:
    """Makes each call of a router through `AsyncRouter`."""

    def __init__(self, router, runner):
        self._runner = runner
        self._router = runner.run(aio.AsyncRouter(router).__aenter__())

    def __getattr__(self, name):
        async def call(*args, **kwargs):
            return await getattr(self._router, name)(*args, **kwargs)

        return lambda *args, **kwargs: self._runner.run(call(*args, **kwargs))


@pytest.fixture(params=["plain host", "async host"])
def make_host(request, make_router):
    """As `make_router`, once for each kind of host."""
    if request.param == "plain host":
        yield make_router
        return
    hosts = []
    with asyncio.Runner() as runner:

        def make(*agents, **arguments):
            hosts.append(AsyncHost(make_router(*agents, **arguments), runner))
            return hosts[-1]

        yield make
        for host in hosts:
            host.__aexit__(None, None, None)
