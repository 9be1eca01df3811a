import gc
import signal
from contextlib import ExitStack

import pytest

from intentrouter import Router


@pytest.fixture(autouse=True, scope="session")
def _ctrl_c_is_heard():
    """A shell starts a background job with SIGINT ignored, and our children would inherit that."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="module")
def _collect_forgotten_tasks():
    """A task logs its exception when it is freed, and Python 3.11 breaks if that is in a parse."""
    yield
    gc.collect()


@pytest.fixture
def make_router():
    """Builds routers from agents and keyword arguments, and closes them after the test."""
    with ExitStack() as routers:

        def make(*agents, **arguments):
            router = Router(agents, **arguments)
            routers.callback(router.close, timeout=5)
            return router

        yield make
