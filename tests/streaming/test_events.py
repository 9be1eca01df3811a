import threading
from contextvars import ContextVar

import pytest

from intentrouter import (
    ErrorInfo,
    Event,
    IntentEnvelope,
    LifecycleError,
    Listener,
    Router,
    RoutingOptions,
    agent,
    hookimpl,
)
from intentrouter.testing import Harness


def ask(intent, **routing):
    return IntentEnvelope.create(intent, routing=RoutingOptions(**routing))


@agent("count")
def counter(env, context):
    for number in range(env.payload.get("to", 3)):
        context.publish(number)
    return context.is_streaming()


@agent("outer")
def outer(env, context):
    context.publish("before")
    context.emit_intent("count")
    context.publish("after")


def test_events_come_in_order_from_every_level_and_name_their_source(make_router):
    with make_router(outer, counter).stream(ask("outer")) as stream:
        events = list(stream)

    assert [event.data for event in events] == ["before", 0, 1, 2, "after"]
    assert [(each.agent, each.intent.name) for each in events[:2]] == [
        ("outer", "outer"),
        ("counter", "count"),
    ]
    assert events[0].attempt == events[-1].attempt != events[1].attempt
    assert stream.response.follow_ups[0].payload is True


def test_more_events_than_the_buffer_holds_all_arrive(make_router):
    with make_router(counter).stream(IntentEnvelope.create("count", {"to": 5000})) as stream:
        assert [event.data for event in stream] == list(range(5000))


def test_publishing_to_nobody_does_nothing(make_router):
    router = make_router(counter)

    assert router.send("count").payload is False
    assert router.route(ask("count"), listener=Listener()).payload is False


def test_an_event_arrives_while_its_agent_still_works(make_router):
    seen = threading.Event()

    @agent("slow")
    def slow(env, context):
        context.publish("first")
        return seen.wait(20)

    with make_router(slow).stream(ask("slow")) as stream:
        assert next(stream).data == "first"
        with pytest.raises(LifecycleError, match="no response yet"):
            _ = stream.response
        seen.set()
        assert list(stream) == []

    assert stream.response.payload is True


def test_a_reader_can_tell_a_retry_and_a_backup_from_the_first_try(make_router):
    @agent("count", effects="none")
    def dying(env, context):
        context.publish("half")
        raise ConnectionError

    class Retry:
        @hookimpl
        def intentrouter_retry(self, attempt):
            return 0 if attempt.number == 1 else None

    router = make_router(dying, counter, plugins=[Retry()])
    with router.stream(ask("count", target_agent="dying", fallback_agents=["counter"])) as stream:
        events = list(stream)

    assert [event.agent for event in events] == ["dying"] * 2 + ["counter"] * 3
    assert len({event.attempt for event in events}) == 3
    assert stream.response.ok


def test_the_events_of_an_abandoned_attempt_are_dropped(make_router):
    replaced, tried = threading.Event(), threading.Event()

    @agent("go", effects="none", timeout=0.3)
    def late(env, context):
        replaced.wait(20)
        context.publish("late")
        tried.set()

    @agent("go")
    def backup(env, context):
        replaced.set()
        tried.wait(5)
        context.publish("backup")

    envelope = ask("go", target_agent="late", fallback_agents=["backup"])
    with make_router(late, backup).stream(envelope) as stream:
        assert [event.data for event in stream] == ["backup"]


def test_a_stream_carries_context_variables_and_services(make_router):
    user = ContextVar("user")
    user.set("ada")
    who = agent("who", name="who")(lambda env, context: [user.get(), context.service("db")])

    with make_router(who).stream(ask("who"), services={"db": 1}) as stream:
        list(stream)

    assert stream.response.payload == ["ada", 1]


def test_a_propagated_exception_reaches_the_reader_after_the_events(make_router):
    @agent("go")
    def broken(env, context):
        context.publish(1)
        raise KeyError("mine")

    with make_router(broken, propagate=[KeyError]).stream(ask("go")) as stream:
        assert next(stream).data == 1
        with pytest.raises(KeyError, match="mine"):
            next(stream)


def test_a_stream_that_an_agent_opens_is_a_follow_up_with_events_of_its_own(make_router):
    @agent("sum")
    def adder(env, context):
        with router.stream(ask("count")) as inner:
            context.publish(sum(event.data for event in inner))

    router = make_router(adder, counter)
    with router.stream(ask("sum")) as stream:
        assert [event.data for event in stream] == [3]

    assert stream.response.follow_ups[0].metadata.agent == "counter"


def test_a_listener_gets_events_while_the_handler_stays_on_the_calling_thread(make_router):
    seen = []
    listener = Listener(lambda event: seen.append((event.data, threading.get_ident())))

    assert make_router(counter).route(ask("count"), listener=listener).payload is True
    assert seen == [(number, threading.get_ident()) for number in range(3)]


def test_a_callback_that_raises_cancels_the_request_and_is_logged(make_router, caplog):
    response = make_router(counter).route(ask("count"), listener=Listener(lambda event: 1 / 0))

    assert response.error.code == "CANCELLED"
    assert caplog.text.count("on_event raised") == 1


def test_a_listener_cancelled_beforehand_lets_nothing_run(make_router):
    listener = Listener()
    listener.cancel(ErrorInfo("GONE", "The client left."))

    response = make_router(counter).route(ask("count"), listener=listener)

    assert (response.error.code, response.attempts) == ("GONE", ())


def test_a_proxy_relays_an_event_as_it_is(make_router):
    event, seen = Event("token", "far", "llm.chat", "a1"), []
    proxy = agent("go", name="proxy")(lambda env, context: context.relay(event))

    make_router(proxy).route(ask("go"), listener=Listener(seen.append))

    assert seen == [event]


def test_the_harness_lists_what_was_published():
    with Harness(outer, counter) as harness:
        harness.send("outer")

    assert [event.data for event in harness.published] == ["before", 0, 1, 2, "after"]


def test_a_stream_goes_through_a_subclasss_route():
    class Counting(Router):
        routed = 0

        def route(self, envelope, **options):
            self.routed += 1
            return super().route(envelope, **options)

    class Further(Counting):
        pass

    nested = agent("go", name="nested")(lambda env: router.send("count"))
    with Further([nested, counter]) as router, router.stream(ask("go")) as stream:
        assert [event.data for event in stream] == [0, 1, 2]

    assert (stream.response.ok, router.routed) == (True, 2)


def test_misuse_is_refused_with_the_remedy(make_router):
    router, listener = make_router(counter), Listener()
    router.route(ask("count"), listener=listener)
    stream = router.stream(ask("count"))

    with pytest.raises(LifecycleError, match="Make a new one"):
        router.route(ask("count"), listener=listener)
    with pytest.raises(TypeError, match="Listener"):
        router.route(ask("count"), listener=print)
    with pytest.raises(TypeError, match="IntentEnvelope"):
        router.stream("count")
    with pytest.raises(LifecycleError, match="Enter the stream first"):
        next(stream)
    with stream, pytest.raises(LifecycleError, match="entered once"), stream:
        pass
