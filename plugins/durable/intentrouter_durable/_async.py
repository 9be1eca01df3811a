"""`Durable` for async hosts."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from intentrouter.plugin_kit import check_type

from ._durable import Durable

P = ParamSpec("P")
R = TypeVar("R")


def _awaited(
    method: Callable[Concatenate[Durable, P], R],
) -> Callable[Concatenate["AsyncDurable", P], Coroutine[Any, Any, R]]:
    @wraps(method)
    async def call(self: "AsyncDurable", /, *args: P.args, **kwargs: P.kwargs) -> R:
        work = partial(method, self.durable, *args, **kwargs)
        # Not the loop's own pool, which the agents that it resumes may need.
        pool = ThreadPoolExecutor(1, "intentrouter-durable")
        ended = pool.submit(contextvars.copy_context().run, work)
        pool.shutdown(wait=False)
        return await asyncio.wrap_future(ended)

    return call


class AsyncDurable:
    """A `Durable`'s methods, awaited. Cancelling the wait does not stop what has begun."""

    def __init__(self, durable: Durable) -> None:
        self.durable = check_type("durable", durable, Durable)

    questions = _awaited(Durable.questions)
    answer: Callable[..., Coroutine[Any, Any, Any]] = _awaited(Durable.answer)
    signal = _awaited(Durable.signal)
    start = _awaited(Durable.start)
    requests = _awaited(Durable.requests)
    get = _awaited(Durable.get)
    recover = _awaited(Durable.recover)
    cancel = _awaited(Durable.cancel)
