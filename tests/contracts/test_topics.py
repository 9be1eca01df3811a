import threading
from dataclasses import dataclass, field

import pytest

from intentrouter import (
    AgentContext,
    ErrorCode,
    Intent,
    IntentContext,
    IntentEnvelope,
    IntentError,
    RoutingOptions,
    Topic,
    agent,
    aio,
    hookimpl,
)


@dataclass
class Placed:
    id: int
    tags: list[str] = field(default_factory=list)


PLACED = Topic[Placed]("order.placed")
PLACE = Intent[object, str]("order.place")


@pytest.fixture
def heard():
    return []


@pytest.fixture
def listener(heard):
    def make(name, topic=PLACED, fails=False, **fields):
        @topic.subscriber(name=name, **fields)
        def listen(news: Placed) -> None:
            heard.append(name)
            if fails:
                raise OSError

        return listen

    return make


@PLACE.handler(name="place", emits=[PLACED])
def place(news: object, context: AgentContext) -> str:
    context.notify(PLACED, news)
    return "placed"


@PLACE.handler(name="place", emits=[PLACED])
async def place_later(news: object, context: aio.AgentContext) -> str:
    await context.notify(PLACED, news)
    return "placed"


senders = pytest.mark.parametrize("sender", [place, place_later], ids=["plain", "async"])


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_topic_is_for_none_one_or_many(make_host, listener, heard, count):
    names = [f"s{number}" for number in range(count)]
    assert make_host(*map(listener, names)).notify(PLACED, Placed(1)) is None
    assert heard == names


def test_a_thousand_subscribers_each_get_their_turn(make_router, listener, heard):
    make_router(*(listener(f"s{number}") for number in range(1000))).notify(PLACED, Placed(1))
    assert len(set(heard)) == 1000


def test_notify_gives_each_its_turn_and_then_raises(make_host, listener, heard):
    with pytest.raises(IntentError) as caught:
        make_host(listener("a", fails=True), listener("b")).notify(PLACED, Placed(1))
    assert (heard, type(caught.value.__cause__)) == (["a", "b"], OSError)


@senders
def test_in_an_agent_a_subscribers_failure_is_only_logged(
    make_host, listener, heard, caplog, sender
):
    host = make_host(sender, listener("a", fails=True), listener("b"))
    assert (host.call(PLACE, Placed(1)), heard) == ("placed", ["a", "b"])
    assert "Subscriber 'a' of 'order.placed' failed" in caplog.text


@senders
def test_a_wrong_payload_raises_though_nobody_subscribes(make_host, sender):
    host = make_host(sender)
    with pytest.raises(IntentError, match="id"):
        host.notify(PLACED, {"id": "one"})
    assert host.send(PLACE, {"id": "one"}).error.cause.code == ErrorCode.VALIDATION_ERROR


def test_a_topic_is_not_called_and_an_intent_is_not_notified(make_host):
    host = make_host()
    with pytest.raises(TypeError, match="notify"):
        host.call(PLACED, Placed(1))
    for other in (PLACE, "order.placed"):
        with pytest.raises(TypeError, match="takes a Topic"):
            host.notify(other, Placed(1))


def test_a_topic_may_have_no_payload(make_host, heard):
    closed = Topic[None]("shop.closed")

    @closed.subscriber()
    async def sweep() -> None:
        heard.append("sweep")

    make_host(sweep).notify(closed)
    assert heard == ["sweep"]


def test_send_of_its_name_broadcasts_too(make_router, listener, heard):
    assert make_router(listener("a"), listener("b")).send("order.placed", {"id": 1}).ok
    assert heard == ["a", "b"]


def test_patterns_subscribe_but_not_a_bare_star(make_router, listener, heard):
    def hearing(pattern, name):
        return agent(pattern, name=name)(lambda env: heard.append(name))

    patterns = hearing("order.*", "orders"), hearing("*", "all")
    make_router(*patterns).notify(PLACED, Placed(1))
    make_router(*patterns, listener("a")).notify(PLACED, Placed(1))
    assert heard == ["orders", "a", "orders"]


def test_a_condition_chooses_among_subscribers_and_may_leave_none(make_router, listener, heard):
    router = make_router(listener("one", when={"id": 1}), listener("two", when={"id": 2}))
    router.notify(PLACED, Placed(2))
    router.notify(PLACED, Placed(3))
    assert router.send("order.placed", {"id": 3}).ok
    assert heard == ["two"]


def test_a_subscriber_cannot_change_what_the_next_one_gets(make_router, heard):
    def edit(news: Placed) -> None:
        heard.append(list(news.tags))
        news.tags.append("seen")

    news = Placed(1)
    make_router(*(PLACED.subscriber(name=name)(edit) for name in "ab")).notify(PLACED, news)
    assert (heard, news) == ([[], []], Placed(1))


@pytest.mark.parametrize(
    "policy", [{"strategy": "fallback"}, {"strategy": "parallel"}, {"target_agent": "a"}]
)
def test_no_policy_takes_a_subscribers_turn_away(make_router, listener, heard, policy):
    router = make_router(listener("a"), listener("b"), routes={"order.*": RoutingOptions(**policy)})
    router.notify(PLACED, Placed(1))
    assert heard == ["a", "b"]


def test_a_policy_can_run_subscribers_at_once(make_router):
    both = threading.Barrier(2)

    def meet(news: Placed) -> None:
        both.wait(60)

    subscribers = [PLACED.subscriber(name=name)(meet) for name in "ab"]
    router = make_router(*subscribers, routes={PLACED: RoutingOptions(strategy="gather")})
    assert [each.ok for each in router.send(PLACED, Placed(1)).attempts] == [True, True]


def test_a_policys_timeout_holds_for_each_subscriber(make_router, listener, heard):
    go_on = threading.Event()
    stuck = agent(PLACED, name="a")(lambda env: go_on.wait(60) and None)
    router = make_router(stuck, listener("b"), routes={PLACED: RoutingOptions(timeout=0.5)})
    response = router.send(PLACED, Placed(1))
    go_on.set()
    assert ([each.ok for each in response.attempts], heard) == ([False, True], ["b"])


def test_check_wants_no_subscriber_but_reports_one_on_another_version(make_router, listener):
    assert make_router(place).check() == []
    assert make_router(place, listener("a"), listener("b")).check() == []
    (problem,) = make_router(place, listener("late", Topic[Placed]("order.placed@2.0"))).check()
    assert (problem.kind, "'late'" in problem.message) == ("stranded_subscriber", True)


class Outbox:
    def __init__(self, keeps=True):
        self.keeps, self.kept = keeps, []

    @hookimpl
    def intentrouter_defer(self, attempt, deliver):
        self.kept.append((attempt and attempt.definition.name, deliver))
        return self.keeps


@senders
def test_a_deferred_notification_is_copied_and_comes_as_a_root_with_its_senders_things(
    make_router, heard, sender
):
    @PLACED.subscriber()
    def listen(news: Placed, env: IntentEnvelope, context: AgentContext, user: str) -> None:
        chain = env.routing_metadata.call_chain
        heard.append((news, env.context.tenant_id, user, len(chain), context.time_left()))

    outbox, news = Outbox(), Placed(1)
    router = make_router(sender, listen, plugins=[outbox])
    context = IntentContext(tenant_id="acme")
    router.call(PLACE, news, context=context, services={str: "ada"}, deadline=60)
    news.tags.append("changed")
    ((name, deliver),) = outbox.kept
    assert (name, heard) == ("place", [])
    deliver()
    assert heard == [(Placed(1), "acme", "ada", 1, None)]


def test_the_hosts_notification_can_be_deferred_and_its_failure_is_logged(
    make_host, listener, heard, caplog
):
    outbox = Outbox()
    make_host(listener("a", fails=True), plugins=[outbox]).notify(PLACED, Placed(1))
    ((name, deliver),) = outbox.kept
    assert (name, heard) == (None, [])
    deliver()
    assert heard == ["a"]
    assert "Subscriber 'a'" in caplog.text


def test_a_notification_that_no_hook_keeps_goes_at_once(make_router, listener, heard):
    make_router(place, listener("a"), plugins=[Outbox(keeps=None)]).call(PLACE, Placed(1))
    assert heard == ["a"]


@pytest.mark.parametrize("fields", [{"emits": []}, {"effects": "none"}])
def test_deferring_is_no_way_around_the_senders_limits(make_router, listener, heard, fields):
    outbox = Outbox()
    sender = agent("send", **fields)(lambda env, context: context.notify(PLACED, Placed(1)))
    make_router(sender, listener("a"), plugins=[outbox]).send("send")
    assert (outbox.kept, heard) == ([], [])


def test_a_defer_hook_that_raises_fails_the_notification(make_router, listener, heard):
    class Broken:
        @hookimpl
        def intentrouter_defer(self):
            raise OSError

    with pytest.raises(IntentError) as caught:
        make_router(listener("a"), plugins=[Broken()]).notify(PLACED, Placed(1))
    assert (caught.value.response.error.code, heard) == (ErrorCode.PLUGIN_ERROR, [])
