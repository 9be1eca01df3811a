import threading
import time

import pytest

from intentrouter import IntentEnvelope, Listener, RoutingOptions, agent, hookimpl

GO = IntentEnvelope.create("go")


class Ends:
    def __init__(self):
        self.timeouts = {}
        self.routed = threading.Event()

    @hookimpl
    def intentrouter_attempted(self, attempt, response):
        if attempt.abandoned and response.error.code == "AGENT_TIMEOUT":
            self.timeouts[attempt.definition.name] = attempt.timeout_from

    @hookimpl
    def intentrouter_routed(self, is_root):
        if is_root:
            self.routed.set()


def flood(intent="go", **fields):
    @agent(intent, name="flood", **fields)
    def publisher(env, context):
        while not context.is_stopping():
            context.publish(publisher.sent)
            publisher.sent += 1
        publisher.stopped.set()

    publisher.sent, publisher.stopped = 0, threading.Event()
    return publisher


def emitter(**fields):
    return agent("go", name="emitter", **fields)(lambda env, context: context.emit_intent("flood"))


def test_leaving_the_block_early_aborts_every_level(make_router):
    publisher = flood("flood")

    with make_router(emitter(), publisher).stream(GO) as stream:
        next(stream)

    assert stream.response.error.code == "CANCELLED"
    assert publisher.stopped.wait(20)


def test_another_thread_can_cancel_a_stream_whose_reader_is_blocked(make_router):
    @agent("go")
    def silent(env, context):
        told = threading.Event()
        context.on_cancel(told.set)
        threading.Thread(target=stream.cancel).start()
        return told.wait(20)

    stream = make_router(silent).stream(GO)
    with stream:
        assert list(stream) == []

    assert stream.response.error.code == "CANCELLED"
    assert stream.response.attempts[0].payload is True


def test_an_agent_that_will_not_stop_does_not_hold_its_reader(make_router):
    release = threading.Event()

    @agent("go")
    def deaf(env, context):
        context.publish(1)
        release.wait(20)

    with make_router(deaf).stream(GO) as stream:
        next(stream)
    release.set()

    assert stream.response.attempts[0].error.code == "CANCELLED"


def test_an_agent_that_leaves_its_own_stream_goes_on(make_router):
    publisher = flood("flood")

    @agent("go")
    def taster(env):
        with router.stream(IntentEnvelope.create("flood")) as inner:
            next(inner)
        return inner.response.error.code

    router = make_router(taster, publisher)

    assert router.route(GO).payload == "CANCELLED"
    assert publisher.stopped.wait(20)


def test_a_reader_that_never_reads_holds_the_publisher_but_not_close(make_router):
    @agent("go")
    def endless(env, context):
        for number in range(1000):
            if number == 512:
                full.set()
            context.publish(number)

    full, router = threading.Event(), make_router(endless)
    with router.stream(GO) as stream:
        assert full.wait(20)
        router.close(timeout=60)

        assert len(list(stream)) == 512
        assert "stopped reading" in stream.response.error.message


@pytest.mark.parametrize("timed", ["flood", "emitter"])
def test_a_timeout_that_a_slow_reader_caused_is_the_callers(make_router, timed):
    ends, limit = Ends(), {timed: {"timeout": 1}}
    publisher = flood("flood", **limit.get("flood", {}))
    router = make_router(emitter(**limit.get("emitter", {})), publisher, plugins=[ends])

    with router.stream(GO):
        assert ends.routed.wait(20)

    assert ends.timeouts == {timed: "caller"}
    assert publisher.stopped.wait(20)


@pytest.mark.parametrize(("reading", "whose"), [(0, "agent"), (0.7, "caller")])
def test_a_hang_is_the_agents_unless_the_reader_took_most_of_the_time(make_router, reading, whose):
    ends, release = Ends(), threading.Event()

    @agent("go", timeout=1)
    def hanging(env, context):
        context.publish(1)
        release.wait(20)

    make_router(hanging, plugins=[ends]).route(GO, listener=Listener(lambda _: time.sleep(reading)))
    release.set()

    assert ends.timeouts == {"hanging": whose}


def test_on_cancel_tells_the_loser_of_a_race_once_and_the_winner_never(make_router, caplog):
    told, ready, lost = [], threading.Event(), threading.Event()

    @agent("go", effects="none")
    def loser(env, context):
        context.on_cancel(lambda: told.append("loser"))
        context.on_cancel(lambda: 1 / 0)
        ready.set()
        returned.wait(20)
        context.on_cancel(lost.set)

    @agent("go", effects="none")
    def winner(env, context):
        context.on_cancel(lambda: told.append("winner"))
        ready.wait(20)

    returned = threading.Event()
    race = IntentEnvelope.create("go", routing=RoutingOptions(strategy="parallel"))
    assert make_router(loser, winner).route(race).ok
    returned.set()

    assert lost.wait(20)
    assert told == ["loser"]
    assert "on_cancel callback raised" in caplog.text


def test_a_deadline_ends_the_wait_for_a_reader_that_has_stalled(make_router):
    ended = threading.Event()

    @agent("flood")
    def flood(env, context):
        while not context.is_stopping():
            context.publish("word")
        ended.set()

    envelope = IntentEnvelope.create("flood", routing=RoutingOptions(deadline=0.3))
    with make_router(flood).stream(envelope) as stream:
        assert ended.wait(30)

    assert stream.response.error.code == "DEADLINE_EXCEEDED"
