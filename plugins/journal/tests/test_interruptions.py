"""A signal handler's exception can land anywhere in the journal's work."""

import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass

import pytest

from intentrouter import Router, agent, hookimpl, make_converter
from intentrouter_journal import Journal

HANG_GUARD = 120
STORM = """
import random, signal, sys, threading
from intentrouter_journal import Journal

signal.signal(signal.SIGALRM, lambda *_: sys.exit())
journal = Journal(sys.argv[1], lock_timeout=5)
journal.save("main", {})
for _ in range(1500):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-4))
        while True:
            journal.load("main")
    except SystemExit:
        pass
other = threading.Thread(target=journal.save, args=["other", {}])
other.start()
other.join()
print(journal.load("other"))
"""


def test_an_exit_from_a_signal_handler_leaves_the_file_free_for_other_threads(file):
    command = [sys.executable, "-c", STORM, file]
    assert subprocess.check_output(command, text=True, timeout=HANG_GUARD) == "{}\n"


class SoftLimit(Exception):
    pass


@pytest.fixture(params=[SoftLimit, TimeoutError])
def limit(request):
    """The type that SIGALRM raises."""

    def handler(*_):
        raise request.param

    before = signal.signal(signal.SIGALRM, handler)
    yield request.param
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


def lock_until_the_alarm(connection):
    connection.execute("BEGIN IMMEDIATE")
    signal.setitimer(signal.ITIMER_REAL, 0.2)


@pytest.mark.parametrize("moment", ["opening", "arriving", "answering"])
def test_a_propagate_type_passes_through_a_wait_for_the_file(file, limit, moment):
    @agent("job")
    def job(env):
        if moment == "answering":
            lock_until_the_alarm(other)

    class Starting:
        @hookimpl(tryfirst=True)
        def intentrouter_state_changed(self, new):
            if moment == "opening" and new == "ready":
                lock_until_the_alarm(other)

    plugins = [Journal(file, lock_timeout=HANG_GUARD), Starting()]
    router = Router([job], plugins=plugins, propagate=[limit])
    with closing(router), closing(sqlite3.connect(file.path)) as other:
        if moment == "arriving":
            router.start()
            lock_until_the_alarm(other)
        with pytest.raises(limit):
            router.send("job")
        other.rollback()
        moment = None
        assert router.send("job").ok
    assert len(file.numbers("--outcome", "ok")) == 1


@dataclass
class Order:
    item: str


@pytest.mark.parametrize("payloads_before", [0, 1, 2], ids=["request", "follow-up", "response"])
def test_a_propagate_type_passes_through_the_writing_of_a_payload(file, limit, payloads_before):
    written, converter = [], make_converter()

    def write(order):
        written.append(order)
        if len(written) == payloads_before + 1:
            signal.raise_signal(signal.SIGALRM)
        return order.item

    @agent("job")
    def job(env, context):
        context.emit_intent("log", env.payload)
        return env.payload

    converter.register_unstructure_hook(Order, write)
    router = Router([job], plugins=[Journal(file)], converter=converter, propagate=[limit])
    with router, pytest.raises(limit):
        router.send("job", Order("tea"))
