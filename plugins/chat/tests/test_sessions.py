"""Each message is read once and in turn, on every store, whatever happens to the process."""

import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import chat_host
import psycopg
import pytest
from chat_shop import Order, Person

from intentrouter import AgentInitializationError, IntentEnvelope, agent, hookimpl
from intentrouter_chat import MESSAGE, Message, Reply
from intentrouter_durable import Durable

TWO = "cancel order 12 and cancel order 13"
FIXTURES = Path(__file__).with_name("fixtures")
on_lasting_stores = pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)


def query(store, sql):
    if store.startswith("postgresql:"):
        with psycopg.connect(store) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []
    with closing(sqlite3.connect(store)) as connection, connection:
        return connection.execute(sql).fetchall()


def spawn(folder, store, durable, dies_at, *messages):
    command = [sys.executable, chat_host.__file__, folder, store, durable, dies_at, *messages]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_a_redelivered_message_gets_the_same_reply_and_is_not_read(start, store, done):
    say = start(store=store)
    say(TWO)

    assert say("yes", key="m2") == say("yes", key="m2")
    assert done == [Order(12)]
    say("yes", key="m3")
    assert done == [Order(12), Order(13)]


def test_an_older_message_that_comes_again_shows_no_old_question(say, done):
    say("cancel order 12", key="m1")
    say("no, 13", key="m2")

    assert say("cancel order 12", key="m1") == Reply("I have had that message already.", "idle")
    say("yes")
    assert done == [Order(13)]


@pytest.mark.parametrize("keys", [[None] * 8, ["same"] * 8, list("abcdefgh")], ids=str)
@pytest.mark.parametrize("is_durable", [False, True])
def test_eight_simultaneous_yeses_act_once(start, store, done, tmp_path, keys, is_durable):
    say = start(store=store, plugins=[Durable(tmp_path / "d.db")] if is_durable else [])
    say(TWO)
    together = threading.Barrier(8)

    def yes(key):
        headers = {"Idempotency-Key": key} if key else None
        env = IntentEnvelope.create(MESSAGE, Message("yes"), context=say.context, headers=headers)
        together.wait()
        return say.router.route(env)

    with ThreadPoolExecutor(8) as threads:
        responses = list(threads.map(yes, keys))

    assert done == [Order(12)]
    assert all(each.ok or each.error.code == "REQUEST_IN_PROGRESS" for each in responses)


@on_lasting_stores
def test_yeses_in_several_processes_act_once(store, tmp_path):
    hosts = [spawn(tmp_path, store, "plain", "never", "yes") for _ in range(4)]
    assert [each.stdout.readline() for each in hosts] == ["ready\n"] * 4
    with chat_host.host(tmp_path, store, False) as router:
        Person(router)("cancel order 12")

    with ThreadPoolExecutor(4) as threads:
        said = sorted(threads.map(lambda each: each.communicate("\n")[0], hosts))

    assert said == ["done\n", "idle\n", "idle\n", "idle\n"]
    assert chat_host.cancelled(tmp_path) == [12]


def killed_after_a_yes(folder, store, durable, moment):
    with spawn(folder, store, durable, moment, f"{TWO}=m1", "yes=m2") as process:
        process.communicate("\n")
    assert process.returncode == -signal.SIGKILL
    time.sleep(chat_host.LEASE + 0.1)


@pytest.mark.parametrize(
    ("store", "moment", "then"),
    [
        *[
            ("sqlite", moment, then)
            for moment in ("marked as used", "begun", "done", "answered")
            for then in ("a recovery", "the same yes", "another yes")
        ],
        ("postgres", "marked as used", "another yes"),
        ("postgres", "done", "a recovery"),
    ],
    indirect=["store"],
)
def test_a_kill_after_a_yes_neither_loses_the_request_nor_confirms_another(
    store, tmp_path, moment, then
):
    killed_after_a_yes(tmp_path, store, "durable", moment)

    with chat_host.host(tmp_path, store, True) as router:
        say = Person(router)
        if then == "a recovery":
            assert [each.error for each in router.find_plugin(Durable).recover() if not each] == []
            assert chat_host.cancelled(tmp_path) == [12]
        elif then == "the same yes":
            assert "Cancelled 12." in say("yes", key="m2").text
        reply = say("yes", key="m3")
        router.find_plugin(Durable).recover()

        assert "Cancelled 12." in reply.text
        assert reply.text.endswith("(order: 13)")
        assert chat_host.cancelled(tmp_path) == [12]
        assert say("yes", key="m4").text == "Cancelled 13."


@on_lasting_stores
def test_without_a_durable_the_person_is_told_that_it_is_in_doubt(store, tmp_path):
    killed_after_a_yes(tmp_path, store, "plain", "done")

    with chat_host.host(tmp_path, store, False) as router:
        Person(router)("yes", key="m2")
        reply = Person(router)("yes", key="m3")

    assert 'About "Cancel an order (order: 12)": I cannot tell' in reply.text
    assert chat_host.cancelled(tmp_path) == [12]


def test_a_slow_message_keeps_its_turn_and_holds_up_only_its_session(start, store, monkeypatch):
    monkeypatch.setattr("intentrouter_chat._storage.store._LEASE", 0.8)
    begun, go_on = threading.Event(), threading.Event()

    @agent("slow", effects="none", examples=["count the stars"])
    def slow(env):
        begun.set()
        go_on.wait(30)
        return "Many."

    say = start(slow, store=store)
    with ThreadPoolExecutor(2) as threads:
        first = threads.submit(say, "count the stars")
        assert begun.wait(30)
        try:
            assert Person(say.router, session_id="other")("hi").status == "idle"
            busy = say.send("hi", deadline=3).error
            second = threads.submit(say, "when are you open")
        finally:
            go_on.set()

    assert (busy.code, busy.retryable) == ("AGENT_BUSY", True)
    assert (first.result().text, second.result().text) == ("Many.", "From nine to five.")


@on_lasting_stores
def test_a_host_that_has_lost_its_lease_does_not_act(start, store, done):
    class Usurper:
        @hookimpl
        def intentrouter_routed(self, envelope):
            if envelope.intent.name == "order.cancel":
                query(store, "UPDATE chat_sessions SET owner = 'another', leased_until = 0")

    say = start(store=store, plugins=[Usurper()])

    assert say.send("cancel order 12").error.code == "STORE_ERROR"
    assert say("yes").status == "idle"
    assert done == []


def test_a_session_expires(start, store, done):
    say = start(store=store, expires=0.2)
    say("cancel order 12")
    time.sleep(0.3)

    assert say("yes").status == "idle"
    assert done == []


@on_lasting_stores
def test_expired_sessions_are_deleted(start, store):
    say = start(store=store, expires=0.01)
    for number in range(210):
        Person(say.router, session_id=str(number))("hi")
        time.sleep(0.02 if number == 199 else 0)

    assert query(store, "SELECT count(*) FROM chat_sessions")[0][0] <= 10


def test_memory_holds_only_the_newest_sessions(start, monkeypatch):
    monkeypatch.setattr("intentrouter_chat._storage.sqlite._MAX_IN_MEMORY", 20)
    router = start().router
    people = [Person(router, session_id=str(number)) for number in range(110)]
    for say in people:
        say("cancel order 12")

    assert (people[0]("yes").status, people[95]("yes").status) == ("idle", "done")


def test_a_session_is_bounded(start, tmp_path):
    say, sizes = start(store=(store := str(tmp_path / "chat.db"))), []
    for number in range(500):
        say(["cancel order 12", "book seats", "move my Oslo flight"][number % 3], key=str(number))
        sizes += query(store, "SELECT length(session) FROM chat_sessions")[0]

    assert max(sizes[250:]) < max(sizes[:250]) * 1.1


@on_lasting_stores
def test_a_session_of_schema_1_goes_on(start, store, done):
    """The fixtures are frozen: a later release must open them as they are."""
    is_postgres = store.startswith("postgresql:")
    script = (FIXTURES / f"schema-1-{'postgres' if is_postgres else 'sqlite'}.sql").read_text()
    if is_postgres:
        query(store, script)
    else:
        with closing(sqlite3.connect(store)) as connection:
            connection.executescript(script)
    say = start(store=store)

    assert say("yes", key="m2").text == "Cancelled 12.\nTo which day?"
    assert say("anything", key="m1").text == "I have had that message already."
    assert say("2031-03-04").text == "Move your Oslo flight to Tuesday 4 March 2031?"
    assert done == []


@on_lasting_stores
def test_a_later_schema_is_refused(start, store):
    start(store=store).router.close()
    if store.startswith("postgresql:"):
        query(store, "COMMENT ON TABLE chat_sessions IS 'intentrouter-chat schema 2'")
    else:
        query(store, "PRAGMA user_version = 2")

    with pytest.raises(AgentInitializationError, match="Upgrade"):
        start(store=store)


@on_lasting_stores
def test_a_table_of_someone_elses_is_left_alone(start, store):
    query(store, "CREATE TABLE chat_sessions (id INTEGER)")

    with pytest.raises(AgentInitializationError, match="Give the sessions"):
        start(store=store)


def test_a_database_that_refuses_is_named_without_its_password(start, postgres):
    url = postgres.replace("tester@", "tester:hunter2@") + "absent"

    with pytest.raises(AgentInitializationError, match="does not exist") as raised:
        start(store=url)
    assert "hunter2" not in str(raised.value)


def test_lost_connections_are_made_anew(start, postgres, done):
    say = start(store=postgres)
    say("cancel order 12")
    query(
        postgres,
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
        "WHERE datname = current_database() AND pid <> pg_backend_pid()",
    )

    assert say("yes").status == "done"


def test_any_text_can_be_stored(start, store):
    say = start(store=store)

    assert say("reschedule my flight", "Li\0s\ud800bon").text == "To which day?"
    assert say("tomorrow").status == "confirming"
