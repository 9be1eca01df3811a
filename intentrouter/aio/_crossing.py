"""Crossing between threads and the loop: a thread waits for a coroutine, or a task for a thread."""

import asyncio
import inspect
import queue
from collections.abc import Callable, Coroutine
from contextvars import Context, ContextVar, copy_context
from functools import cached_property, partial
from math import inf
from time import perf_counter
from typing import Any, Generic, TypeVar, cast

from .._current import Place, current
from .._dispatch.attempt import Attempt
from .._hosting.in_flight import LONGEST_WAIT
from .._hosting.runtime import Runtime
from ._loop import Loop, call_soon, settle

T = TypeVar("T")

TIME_TO_UNWIND = 0.1  # seconds for cancelled work to end, so that its usage is in the tree

current_call: "ContextVar[Call | None]" = ContextVar("intentrouter_call", default=None)


class Outcome(Generic[T]):
    """A result or an exception. Futures cannot carry every exception, `CancelledError` for one."""

    def __init__(self, result: T | None = None, error: BaseException | None = None) -> None:
        self.result = result
        self.error = error

    def unwrap(self) -> T:
        if self.error is not None:
            raise self.error
        return cast(T, self.result)


class Call:
    """Runs a function on the loop, with this thread's context variables, and awaits its result."""

    def __init__(self, loop: Loop, function: Callable[[], Any], attempt: Attempt | None) -> None:
        self.attempt = attempt  # None for a lifecycle hook
        self.task: asyncio.Task[Any] | None = None
        self.outcome: Outcome[Any] | None = None
        self.cancelled = False
        self.saw_cancel = False  # the coroutine had not ended by then
        self.unawaited: str | None = None  # the intent of a follow-up that it did not wait for
        self._owed: list[tuple[str, Coroutine[Any, Any, Any]]] = []
        self._loop = loop
        self._function = function
        self._inbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()

    @cached_property
    def publishing(self) -> asyncio.Lock:
        """Lines up the events that wait for a reader, so that they take one thread in all."""
        return asyncio.Lock()

    def run(self, until: float = inf, task: "SharedTask | None" = None) -> None:
        """Start it, and wait until it has an outcome or is cancelled, or until that time."""
        self._loop.add_call(self.cancel, self.attempt)
        try:
            start = self._start if task is None else partial(task.start, self._loop, self)
            self._loop.asyncio.call_soon_threadsafe(start)
            while self.outcome is None and not self.cancelled and perf_counter() < until:
                self._wait(until)
            while not self._inbox.empty():
                self._wait(0)
        except BaseException:
            self.cancel()
            raise

    def let_unwind(self, seconds: float) -> None:
        until = perf_counter() + seconds
        while self.outcome is None and perf_counter() < until:
            self._wait(until)

    def cancel(self) -> None:
        """From any thread. Only the first has an effect, so that the clean-up is left alone."""
        if not self.cancelled:
            self.cancelled = True
            call_soon(self._loop.asyncio, self._cancel_task)
            self._inbox.put(None)

    def owe(self, intent: str, wait: Coroutine[Any, Any, Any]) -> None:
        self._owed.append((intent, wait))

    async def _look_for_unawaited(self) -> None:
        state = inspect.getcoroutinestate
        if any(state(wait) != inspect.CORO_CLOSED for _, wait in self._owed):
            await asyncio.sleep(0)  # so that the tasks which the agent has cancelled can end
        for intent, wait in self._owed:
            if state(wait) != inspect.CORO_CLOSED:
                self.unawaited = self.unawaited or intent
            if state(wait) == inspect.CORO_CREATED:
                wait.close()
        self._owed = []

    def when_ended(self, callback: Callable[[], object]) -> None:
        def add() -> None:
            if self.task is None:
                callback()
            else:
                self.task.add_done_callback(lambda _: callback())

        call_soon(self._loop.asyncio, add)

    def lend_thread(self, job: Callable[[], None]) -> None:
        self._inbox.put(job)

    def _wait(self, until: float) -> None:
        try:
            job = self._inbox.get(timeout=max(0, min(until - perf_counter(), LONGEST_WAIT)))
        except queue.Empty:
            if not self._loop.is_alive:
                self.cancel()
        else:
            if job is not None:
                job()

    def _start(self) -> None:
        self._loop.asyncio.create_task(self.main())

    def _cancel_task(self) -> None:
        if self.task is not None and self.outcome is None:
            self.saw_cancel = True
            self.task.cancel()

    async def main(self) -> None:
        self.task = asyncio.current_task()
        current_call.set(self)
        try:
            if self.cancelled:
                self.saw_cancel = True
                raise asyncio.CancelledError
            result = self._function()
            result = await result if inspect.isawaitable(result) else result
            await self._look_for_unawaited()
            self.outcome = Outcome(result)
        except BaseException as error:  # to be raised on the waiting thread
            self.outcome = Outcome(error=error)
        self.task = None
        self._loop.remove_call(self.cancel)
        self._inbox.put(None)


class SharedTask:
    """One task for an agent's `on_start` and `on_stop`.

    What anyio enters, such as a client's task group, must be left in the task that entered it.
    """

    def __init__(self) -> None:
        self._second: asyncio.Future[tuple[Call, Place | None]] | None = None
        self._has_begun = False

    def start(self, loop: Loop, call: Call) -> None:
        if self._second is not None and not self._second.done():
            self._second.set_result((call, current.get()))
        else:  # the first call, unless the task is still in that or has been cancelled
            main = call.main() if self._has_begun else self._main(call)
            self._has_begun = True
            loop.keep(loop.asyncio.create_task(main))

    async def _main(self, call: Call) -> None:
        await call.main()
        # While it waits, it must not keep alive a router that nobody closes.
        del call
        current.set(None)
        current_call.set(None)
        self._second = asyncio.get_running_loop().create_future()
        call, place = await self._second
        current.set(place)
        await call.main()


def start_on_a_thread(
    runtime: Runtime,
    function: Callable[[], T],
    turn: asyncio.Semaphore | asyncio.Lock | None = None,
) -> "asyncio.Future[Outcome[T]]":
    """Run blocking code off the loop, with this task's context variables.

    The caller holds `turn`. It is released when the thread is done, even if the future was
    cancelled before.
    """
    loop, call = asyncio.get_running_loop(), current_call.get()
    future: asyncio.Future[Outcome[T]] = loop.create_future()
    work = partial(_outcome_of, copy_context(), function)

    def end(outcome: Outcome[T]) -> None:
        if turn is not None:
            turn.release()
        settle(future, outcome)

    done = partial(call_soon, loop, end)
    if call is not None and call.attempt is None and call.outcome is None and not call.cancelled:
        # The thread that waits for a lifecycle hook holds the router's locks, which this may need.
        call.lend_thread(lambda: done(work()))
    elif not runtime.waiting_threads.submit(None, work, done):
        if turn is not None:
            turn.release()
        raise RuntimeError("The system has no thread to give. Lower AsyncRouter's max_requests.")
    return future


async def on_a_thread(runtime: Runtime, function: Callable[[], T]) -> T:
    return (await start_on_a_thread(runtime, function)).unwrap()


def _outcome_of(context: Context, function: Callable[[], T]) -> Outcome[T]:
    context.run(current_call.set, None)
    try:
        return Outcome(context.run(function))
    except BaseException as error:  # to be raised in the waiting task
        return Outcome(error=error)
