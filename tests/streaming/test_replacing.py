"""`Event.replaces`: what a reader keeps after a retry or a fallback."""

import pytest

from intentrouter import Event, IntentEnvelope, Listener, Router, RoutingOptions, agent, hookimpl


def says(text, *, fails=False, intent="say"):
    @agent(intent, name=text or "a-mute", effects="repeatable")
    def speaker(env, context):
        for letter in text:
            context.publish(letter)
        return context.error("Down.") if fails else text

    return speaker


def shown(router, intent, strategy=None):
    events, texts = [], {}
    envelope = IntentEnvelope.create(intent, routing=RoutingOptions(strategy=strategy))
    with router:
        router.route(envelope, listener=Listener(events.append))
    for event in events:
        for attempt in event.replaces:
            del texts[attempt]
        texts[event.attempt] = texts.get(event.attempt, "") + event.data
    return list(texts.values())


@agent("talk", effects="repeatable")
def talker(env, context):
    context.call("greet")
    return context.call("say", strategy="fallback")


@pytest.mark.parametrize("half", ["half", ""])
def test_a_fallback_replaces_its_own_failed_try_and_no_earlier_follow_up(half):
    agents = [talker, says("hi", intent="greet"), says(half, fails=True), says("whole")]

    assert shown(Router(agents), "talk") == ["hi", "whole"]


def test_a_retry_replaces_all_that_was_published_beneath_the_try_before():
    class Once:
        @hookimpl
        def intentrouter_retry(self, envelope, attempt):
            return 0 if envelope.intent == "talk" and attempt.number == 1 else None

    agents = [talker, says("hi", intent="greet"), says("half", fails=True)]

    assert shown(Router(agents, plugins=[Once()]), "talk") == ["hi", "half"]


def test_a_broadcast_replaces_nothing():
    agents = [says("half", fails=True), says("whole")]

    assert shown(Router(agents), "say", "broadcast") == ["half", "whole"]


def test_relayed_events_replace_what_failed_here_and_at_the_peer():
    @agent("say", effects="repeatable")
    def proxy(env, context):
        context.relay(Event("lost", "far", "say", "1"))
        context.relay(Event("found", "farther", "say", "2", ("1",)))

    assert shown(Router([says("half", fails=True), proxy]), "say", "fallback") == ["found"]
