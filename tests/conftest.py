from contextlib import ExitStack

import pytest

from intentrouter import Router


@pytest.fixture
def make_router():
    """Builds routers from agents and keyword arguments, and closes them after the test."""
    with ExitStack() as routers:

        def make(*agents, **arguments):
            router = Router(agents, **arguments)
            routers.callback(router.close, timeout=5)
            return router

        yield make
