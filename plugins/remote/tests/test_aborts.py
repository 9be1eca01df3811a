"""What a plugin's abort, and its view of follow-ups, are for an agent in a child process."""

import pytest
from remote_rigs import eventually
from remote_specimens import REPEATABLE_DOER

from intentrouter import ErrorInfo, Router, agent, hookimpl
from intentrouter_remote import ProcessAgent

WAITING = ErrorInfo("WAITING", "A person must answer.", details={"questions": [1]})


class Halter:
    def __init__(self):
        self.positions = []

    @hookimpl
    def intentrouter_before_admit(self, envelope, is_root, request):
        if not is_root:
            self.positions.append((envelope.intent.name, request.position))
        if envelope.intent.name == "halt":
            request.abort(WAITING)

    @hookimpl
    def intentrouter_handle(self, attempt):
        self.attempt = attempt


@pytest.fixture(scope="module")
def halter():
    return Halter()


@pytest.fixture(scope="module")
def host(halter):
    @agent("do.*", effects="none", node_priority=200)
    def failing(env, context):
        return context.error("No.")

    agents = [ProcessAgent("remote_specimens:doer"), failing]
    with Router(agents, plugins=[halter], config=REPEATABLE_DOER) as router:
        yield router


@pytest.mark.parametrize("emitted_from", ["handler", "thread"])
@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.parametrize("strategy", ["direct", "fallback", "broadcast", "parallel"])
def test_an_abort_stops_an_emitter_that_ignores_failures_and_the_child_serves_on(
    host, tmp_path, strategy, timeout, emitted_from
):
    def pid():
        return host.send("do.look", target_agent="doer").unwrap()["pid"]

    before, mark = pid(), tmp_path / "mark"
    payload = {"from": emitted_from, "mark": str(mark)}

    response = host.send("do.press_on", payload, strategy=strategy, timeout=timeout)

    assert response.error == WAITING
    assert pid() == before
    assert not mark.exists()


def test_an_aborted_child_keeps_its_tree_and_its_tokens(host, halter, tmp_path):
    response = host.send("do.press_on", {"from": "handler", "mark": str(tmp_path / "mark")})

    assert [str(each.metadata.intent) for each in response.attempts[0].follow_ups] == ["halt"]
    assert response.total_usage.input_tokens == 7
    assert halter.attempt.saw_stopping


def test_an_abort_that_the_agent_raises_ends_the_parents_request(host):
    response = host.send("do.abort", strategy="fallback")

    assert (response.error.code, response.metadata.decision_path) == ("ENOUGH", ("doer",))


def test_only_the_handlers_own_follow_ups_have_a_position(host, halter):
    halter.positions.clear()

    assert host.send("do.emit_everywhere").ok

    assert halter.positions == [("price", 0), ("whose", None), ("set", 1)]


def test_the_attempt_tells_whether_the_agent_saw_that_it_was_stopping(host, halter):
    host.send("do.echo", deadline=60)
    assert not halter.attempt.saw_stopping

    def is_cut_short():  # and neither killed nor refused, as on a busy machine
        return "is_stopping()" in host.send("do.until_stopping", "", deadline=0.1).error.message

    eventually(is_cut_short)
    assert halter.attempt.saw_stopping
