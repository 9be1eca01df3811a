"""Events and cancellation, on every transport."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from remote_rigs import eventually, lines, pid_in
from remote_specimens import REPEATABLE_DOER

from intentrouter import IntentEnvelope, Listener, Router, agent, hookimpl


@pytest.fixture(scope="module")
def host(rig):
    with Router(rig.agents("doer")) as router:
        yield router


def test_events_arrive_in_order_and_those_that_json_cannot_hold_are_left_out(host):
    with host.stream(IntentEnvelope.create("do.narrate")) as stream:
        events = list(stream)

    assert [(each.agent, str(each.intent), each.data) for each in events] == [
        ("doer", "do.narrate", "first"),
        ("doer", "do.narrate", {"from": "a thread\n"}),
        ("whisperer", "aside", "aside"),
        ("doer", "do.narrate", None),
    ]
    assert len({each.attempt for each in events}) == 2
    assert stream.response.unwrap() is True


def test_a_threads_event_does_not_overtake_earlier_ones_while_the_reader_is_slow(host):
    seen = []
    slow = Listener(lambda event: time.sleep(0.02) or seen.append(event.data))

    host.route(IntentEnvelope.create("do.count_aloud"), listener=slow).unwrap()

    assert seen == list(range(10))


def test_events_are_asked_for_only_when_someone_streams(host):
    assert host.send("do.narrate").unwrap() is False


def test_an_event_arrives_while_its_agent_is_still_at_work(host, tmp_path):
    with host.stream(IntentEnvelope.create("do.announce_and_hold", str(tmp_path / "m"))) as stream:
        assert next(stream).data == "begun"
        pid_in(tmp_path / "m")
        (tmp_path / "m").unlink()
        assert list(stream) == []

    assert stream.response.payload == "released"


def test_an_event_says_what_it_replaces_at_the_peer(peer_rig):
    events = []

    with Router(peer_rig.agents("doer", prefix="far-")) as router:
        envelope = IntentEnvelope.create("do.narrate", ["first"])
        router.route(envelope, listener=Listener(events.append))

    assert [each.replaces for each in events] == [()] * 4 + [("first",)]


def test_a_prefix_is_on_the_events_too(peer_rig):
    events = []

    with Router(peer_rig.agents("doer", prefix="far-")) as router:
        router.route(IntentEnvelope.create("do.narrate"), listener=Listener(events.append))

    assert [each.agent for each in events] == ["far-doer", "far-doer", "whisperer", "far-doer"]


def test_a_slow_reader_slows_the_agent_and_loses_nothing(host, tmp_path):
    log, count = tmp_path / "log", 2000
    flood = {"log": str(log), "count": count, "size": 20_000}
    numbers, lead = [], 0

    def read(event):
        nonlocal lead
        if not numbers:  # until the agent has made no progress for a few looks
            counts = []
            eventually(lambda: counts.append(len(lines(log))) or counts[-10:] == counts[-1:] * 10)
            lead = counts[-1]
        numbers.append(event.data[0])

    assert host.route(IntentEnvelope.create("do.flood", flood), listener=Listener(read)).ok
    assert numbers == list(range(count))
    assert lead < count


def test_a_reader_that_leaves_stops_the_agent(host, tmp_path):
    mark = tmp_path / "mark"

    with host.stream(IntentEnvelope.create("do.until_cancelled", str(mark))) as stream:
        next(stream)

    assert stream.response.error.code == "CANCELLED"
    eventually(lambda: "told" in lines(mark))
    assert host.send("do.echo", 1).payload == 1


def test_an_abort_stops_the_agent_when_nobody_streams(host, tmp_path):
    mark, listener = tmp_path / "mark", Listener()
    envelope = IntentEnvelope.create("do.until_cancelled", str(mark))

    with ThreadPoolExecutor(1) as threads:
        call = threads.submit(host.route, envelope, listener=listener)
        pid_in(mark)
        listener.cancel()
        eventually(lambda: "told" in lines(mark))

    assert call.result().error.code == "CANCELLED"
    assert call.result().total_usage.input_tokens == (
        0 if "http" in repr(host.agents["doer"]) else 7
    )


def test_plugins_learn_that_a_cancelled_call_was_cut_short(rig, tmp_path):
    class Witness:
        @hookimpl
        def intentrouter_attempted(self, attempt):
            seen.append(attempt.saw_stopping)

    seen, envelope = [], IntentEnvelope.create("do.until_cancelled", str(tmp_path / "mark"))
    listener = Listener(lambda event: listener.cancel())

    with Router(rig.agents("doer"), plugins=[Witness()]) as router:
        router.send("do.echo")
        router.route(envelope, listener=listener)

    assert seen == [False, True]


def test_the_loser_of_a_race_is_told_and_the_winner_stands(rig, tmp_path):
    mark = tmp_path / "mark"
    winner = agent("do.*", name="winner", effects="none")(lambda env: pid_in(mark))

    with Router([*rig.agents("doer"), winner], config=REPEATABLE_DOER) as router:
        response = router.send("do.until_cancelled", str(mark), strategy="parallel")
        eventually(lambda: "told" in lines(mark))

        assert (response.ok, response.metadata.agent) == (True, "winner")
        assert router.send("do.echo", 1, target_agent="doer").payload == 1


def test_a_call_that_outlasts_the_transports_timeout_is_not_cancelled(peer_rig, tmp_path):
    mark = tmp_path / "mark"

    with Router(peer_rig.agents("doer", timeout=1)) as router:
        assert router.send("do.hold_and_report", str(mark)).error.code == "AGENT_TIMEOUT"
        assert router.send("do.echo").ok
        pid_in(mark)
        mark.unlink()

    assert eventually(lambda: lines(tmp_path / "report")) == ["False"]
