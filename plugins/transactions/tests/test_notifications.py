"""What is notified inside a transaction is delivered after the outermost commit, or never."""

from contextlib import suppress

import pytest
from transactions_hosts import PATIENCE

from intentrouter import (
    AgentContext,
    ConfigError,
    IntentContext,
    IntentEnvelope,
    IntentError,
    Topic,
    agent,
    aio,
    hookimpl,
)

PLACED = Topic[list[str]]("order.placed")


def listener(host, heard):
    """It notes the payload and what other connections see, and writes a row."""

    @PLACED.subscriber(name="mail")
    def mail(names: list[str]) -> None:
        heard.append((names, host.rows()))
        host.write(f"mail {len(heard)}")

    return mail


def notifier(host, intent="order", *, parent=None, error=None, **definition):
    @agent(intent, name=intent, **definition)
    def notify(env, context):
        host.write(intent, parent)
        context.notify(PLACED, names := [intent])
        names.append("changed afterwards")
        return context.error(error) if error else None

    return notify


def test_a_subscriber_runs_after_the_commit_with_the_payload_as_it_was(host):
    heard = []

    assert host.router(notifier(host), listener(host, heard)).send("order").ok
    assert heard == [(["order"], ["order"])]
    assert host.rows() == ["mail 1", "order"]


@pytest.mark.parametrize("fault", [{"error": "Sold out."}, {"parent": "missing"}])
def test_a_rollback_or_a_failed_commit_drops_the_notification(host, fault):
    heard = []
    router = host.router(notifier(host, **fault), notifier(host, "next"), listener(host, heard))

    assert not router.send("order").ok
    assert router.send("next").ok
    assert heard == [(["next"], ["next"])]


def test_only_the_notifications_of_savepoints_that_were_kept_arrive_in_order(host):
    heard = []

    @agent("cart")
    def cart(env, context):
        context.notify(PLACED, ["first"])
        context.emit_intent("lost")
        with suppress(KeyError), host.savepoint():
            context.notify(PLACED, ["in the agent's own savepoint"])
            raise KeyError
        context.emit_intent("kept")
        assert heard == []

    steps = notifier(host, "lost", error="No."), notifier(host, "kept")

    assert host.router(cart, *steps, listener(host, heard)).send("cart").ok
    assert [names for names, _ in heard] == [["first"], ["kept"]]


def test_each_subscriber_has_its_own_transaction_and_a_failure_is_only_logged(host, caplog):
    @PLACED.subscriber(name="broken")
    def broken(names: list[str]) -> None:
        host.write("broken")
        raise OSError

    assert host.router(notifier(host), broken, listener(host, [])).send("order").ok
    assert host.rows() == ["mail 1", "order"]
    assert "Subscriber 'broken'" in caplog.text


def test_a_subscriber_has_its_notifiers_user_and_services_but_uses_none_of_its_time(host):
    seen = []

    class Observer:
        @hookimpl
        def intentrouter_attempted(self, definition):
            seen.append(f"{definition.name} has ended")

    @PLACED.subscriber(name="mail")
    def mail(names: list[str], env: IntentEnvelope, context: AgentContext) -> None:
        seen.append((env.context.user_id, context.service("shop"), context.time_left()))

    router = host.router(notifier(host, timeout=PATIENCE), mail, plugins=[Observer()])
    options = {"context": IntentContext(user_id="ann"), "services": {"shop": "tea"}}

    assert router.send("order", deadline=PATIENCE, **options).ok
    assert seen == ["order has ended", ("ann", "tea", None), "mail has ended"]


def test_inside_the_hosts_transaction_notifications_wait_for_its_commit(host):
    heard = []

    @PLACED.subscriber(name="reader", effects="none")
    def reader(names: list[str]) -> None:
        read.append(host.read())

    read, router = [], host.router(notifier(host), listener(host, heard), reader)

    with host.transaction() as (options, write):
        router.call("order", **options)
        router.notify(PLACED, ["host"], **options)
        write("host")
        assert heard == []

    assert heard == [(["order"], ["host", "order"]), (["host"], ["host", "mail 1", "order"])]
    assert host.rows() == read[-1] == ["host", "mail 1", "mail 2", "order"]


def test_the_hosts_rollback_drops_them(host):
    heard = []
    router = host.router(notifier(host), listener(host, heard))

    with suppress(KeyError), host.transaction() as (options, _):
        router.call("order", **options)
        router.notify(PLACED, ["host"], **options)
        raise KeyError
    with host.transaction():
        pass

    assert heard == []


def test_with_no_transaction_open_notify_is_immediate_and_raises(host):
    @PLACED.subscriber()
    def broken(names: list[str]) -> None:
        raise OSError

    with pytest.raises(IntentError):
        host.router(broken).notify(PLACED, [])


@pytest.mark.parametrize("succeeds", [True, False])
def test_what_an_async_agent_notifies_waits_for_the_transaction_above_it(host, succeeds):
    heard = []

    @aio.agent("llm.chat")
    async def chat(env, context):
        await context.notify(PLACED, ["chat"])

    @agent("order")
    def order(env, context):
        host.write("order")
        context.call("llm.chat")
        return None if succeeds else context.error("No.")

    router = host.router(order, chat, listener(host, heard), exclude="llm.*")

    assert router.send("order").ok is succeeds
    assert heard == ([(["chat"], ["order"])] if succeeds else [])


def test_subscribers_that_notify_each_other_for_ever_are_stopped(host, caplog):
    turns = []

    @PLACED.subscriber()
    def again(names: list[str], context: AgentContext) -> None:
        turns.append(names)
        context.notify(PLACED, names)

    assert host.router(notifier(host), again, max_depth=6).send("order").ok
    assert len(turns) == 6
    assert "HOP_LIMIT_EXCEEDED" in caplog.text


def test_an_async_subscriber_that_would_never_be_run_is_refused_at_the_start(host):
    heard = []

    @PLACED.subscriber(name="push")
    async def push(names: list[str]) -> None:
        heard.append(names)

    with pytest.raises(ConfigError, match=r"'push' is async.*add 'order\.placed'"):
        host.router(notifier(host), push).start()

    host.router(notifier(host), push, exclude=[PLACED]).call("order")
    assert heard == [["order"]]
