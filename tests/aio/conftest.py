import asyncio
import inspect

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs each `async def` test on a loop of its own."""
    test = pyfuncitem.obj
    if inspect.iscoroutinefunction(test):
        pyfuncitem.obj = lambda **fixtures: asyncio.run(asyncio.wait_for(test(**fixtures), 120))
    try:
        return (yield)
    finally:
        pyfuncitem.obj = test
