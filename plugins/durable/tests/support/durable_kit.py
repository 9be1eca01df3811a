"""Small agents that note their calls, and ways to cut a run off."""

import os
import signal
import threading
import warnings
from pathlib import Path

import pytest
from durable_stores import PATIENCE, let_back_offs_end, let_leases_end

from intentrouter import Router, agent, aio
from intentrouter_durable import Durable, DurableError

KEY = "Idempotency-Key"
SUPPORT = Path(__file__).parent

on_sqlite = pytest.mark.parametrize("store", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("store", ["postgres"], indirect=True)
# For the contract: the tests that between them use every statement of the store.
on_every_store = pytest.mark.parametrize(
    "store", ["sqlite", "postgres", "pgbouncer"], indirect=True
)


class CutOff(BaseException):
    """Ends a run as Ctrl-C would."""


class App:
    """One start of an application."""

    def __init__(self, store, *agents, plugins=(), router=None, **settings):
        self.store = store
        self.durable = Durable(store, **{"synchronous": "normal", **settings})
        self.router = Router(agents, plugins=[self.durable, *plugins], strict=True, **router or {})

    def send(self, intent="order", payload=None, *, key="k", **options):
        return self.router.send(intent, payload, headers={KEY: key}, **options)

    def send_and_be_cut_off(self, *arguments, **options):
        with pytest.raises(CutOff):
            self.send(*arguments, **options)

    def recover_later(self, **options):
        let_back_offs_end(self.store)
        return self.durable.recover(**options)

    def answer(self, value):
        return self.durable.answer(self.durable.questions()[0].id, value)


class Script:
    """An agent that takes its outcomes in turn, and then keeps to the last.

    An outcome in capitals is an error's code, an exception is raised, and a function is called.
    """

    def __init__(self, intent, *outcomes, name=None, **definition):
        self.keys, self.payloads = [], []

        def handle(env, context):
            outcome = outcomes[min(self.calls, len(outcomes) - 1)]
            self.keys.append(env.metadata.headers.get(KEY))
            self.payloads.append(env.payload)
            if isinstance(outcome, type) and issubclass(outcome, BaseException):
                raise outcome
            if isinstance(outcome, str) and outcome.isupper():
                return context.error("It failed.", code=outcome, retryable=outcome == "DOWN")
            return outcome(context) if callable(outcome) else outcome

        self.agent = agent(intent, name=name or intent, **definition)(handle)

    @property
    def calls(self):
        return len(self.keys)


class Gate:
    """An outcome that hangs until the test opens it."""

    def __init__(self, answer="late"):
        self.reached, self.opened, self._answer = threading.Event(), threading.Event(), answer

    def __call__(self, context):
        self.reached.set()
        assert self.opened.wait(PATIENCE)
        return self._answer

    def wait(self):
        assert self.reached.wait(PATIENCE)

    def open(self):
        self.opened.set()


def emits(*intents, **options):
    """An outcome that emits each in turn, and fails if one does."""
    return lambda context: [context.emit_intent(each, **options).unwrap() for each in intents]


def flow(steps):
    return Script("order", steps, effects="repeatable")


def async_flow(steps):
    @aio.agent("order", effects="repeatable")
    async def order(env, context):
        return await steps(context)

    return order


def refusal(method, *arguments, **options):
    with pytest.raises(DurableError) as raised:
        method(*arguments, **options)
    return raised.value.code


def code(response):
    return response.error and response.error.code


def die(context=None):
    os.kill(os.getpid(), signal.SIGKILL)


def forked(work):
    """Run `work` in a child process, and return the child's id."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about the other tests' idle threads
        pid = os.fork()
    if pid == 0:
        status = 1
        try:
            work()
            status = 0
        finally:
            os._exit(status)
    return pid


def exit_code(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def crash(store, work):
    """Run `work`, which must `die`, in a child process. Then let its lease end."""
    assert exit_code(forked(work)) == -signal.SIGKILL
    let_leases_end(store)
