"""What only Django has: `on_commit`, aliases, and a connection for each thread."""

import pytest
from django.db import connections, transaction
from transactions_hosts import PATIENCE

from intentrouter import ConfigError, Router, Topic, agent
from intentrouter_transactions import DjangoTransactions

PLACED = Topic[None]("order.placed")


def test_an_on_commit_callback_that_raises_changes_neither_answer_nor_news(django_host, caplog):
    calls = []

    @agent("order")
    def order(env, context):
        django_host.write("order")
        transaction.on_commit(lambda: calls.append(django_host.rows()))
        transaction.on_commit(lambda: 1 / 0)
        context.notify(PLACED)

    @PLACED.subscriber()
    def mail() -> None:
        calls.append("mail")

    assert django_host.router(order, mail).send("order").ok
    assert calls == [["order"], "mail"]
    assert "ZeroDivisionError" in caplog.text


def test_nothing_runs_in_a_transaction_that_the_host_has_marked_for_rollback(django_host):
    ran = []
    router = django_host.router(agent("order", name="order")(lambda env: ran.append(env)))

    with transaction.atomic():
        transaction.set_rollback(True)
        assert router.send("order").error.code == "TRANSACTION_FAILED"
        assert transaction.get_rollback()

    assert ran == []


@pytest.mark.parametrize("effects", ["none", "once"])
def test_a_worker_closes_its_connection_as_a_web_request_does(django_host, effects):
    @agent("count", timeout=PATIENCE, effects=effects)
    def count(env):
        django_host.read()
        return connections["default"]

    router = django_host.router(count)
    django_host.read()

    assert router.call("count").connection is None
    assert connections["default"].connection is not None


@pytest.mark.parametrize("commits", [True, False])
def test_an_undo_follows_a_transaction_that_its_emitter_opened_by_itself(django_host, commits):
    @agent("flow")
    def flow(env, context):
        with transaction.atomic():
            context.call("hold", undo="release")
            transaction.set_rollback(not commits)
        return context.error("No flight.")

    @agent("hold", "release", name="rooms")
    def rooms(env):
        ran.append(django_host.write(env.intent.name).name)

    ran = []

    assert not django_host.router(flow, rooms, exclude="flow").send("flow").ok
    assert ran == ["hold", "release"]
    assert django_host.rows() == (ran if commits else [])


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_an_unknown_alias_is_refused_at_the_start(django_host):
    with pytest.raises(ConfigError, match=r"no 'defualt'\. Did you mean 'default'"):
        Router(plugins=[DjangoTransactions(using="defualt")]).start()
