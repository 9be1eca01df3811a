import os

import pytest
import remote_specimens as specimens
from remote_rigs import eventually, lines

from intentrouter import ErrorInfo, IntentEnvelope, Router, hookimpl
from intentrouter_remote import ProcessAgent


class Witness:
    def __init__(self):
        self.positions = []

    @hookimpl
    def intentrouter_before_admit(self, envelope, is_root, request):
        if not is_root:
            self.positions.append(request.position)
        if envelope.intent.name == "halt":
            request.abort(ErrorInfo("HALTED", "Halted."))


def test_an_async_function_publishes_emits_and_is_aborted_in_a_child():
    witness = Witness()

    with Router([ProcessAgent("remote_async:chat"), specimens.in_stock], plugins=[witness]) as host:
        assert host.send("chat", "halt").error.code == "HALTED"
        with host.stream(IntentEnvelope.create("chat", "price")) as stream:
            assert [event.data for event in stream] == ["one", "two"]

    assert stream.response.unwrap() == [5, 5, 5]
    assert witness.positions == [0, 0, None, None]


@pytest.fixture
def sleeper():
    with Router([ProcessAgent("remote_async:Sleeper")]) as router:
        yield router


def test_an_async_class_has_its_hooks_and_its_calls_on_one_loop_in_the_child(sleeper):
    sleeper.send("sleep", "")
    sleeper.pause("sleeper")
    assert sleeper.checkpoints.load("sleeper") == {"calls": 1}
    sleeper.checkpoints.save("sleeper", {"calls": 10})
    sleeper.resume("sleeper")

    pid, calls, same_loop = sleeper.send("sleep", "").unwrap()

    assert (pid != os.getpid(), calls, same_loop) == (True, 11, True)


def test_a_reader_that_leaves_cancels_the_coroutine_and_the_child_serves_on(sleeper, tmp_path):
    pid = sleeper.send("sleep", "").unwrap()[0]

    with sleeper.stream(IntentEnvelope.create("sleep", str(tmp_path / "mark"))) as stream:
        next(stream)

    assert eventually(lambda: lines(tmp_path / "mark")) == ["cancelled"]
    assert sleeper.send("sleep", "").unwrap()[0] == pid


def test_a_timeout_cancels_the_coroutine(sleeper, tmp_path):
    def is_cancelled():  # on a busy machine, one child may be killed first
        assert sleeper.send("sleep", str(tmp_path / "mark"), timeout=0.3).error
        return sleeper.send("sleep", "").ok and lines(tmp_path / "mark")

    assert eventually(is_cancelled) == ["cancelled"]
