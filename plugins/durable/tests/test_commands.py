"""`intentrouter durable`, and the key on the command line."""

import json
import signal
import subprocess
import sys
from contextlib import closing
from importlib.metadata import entry_points
from pathlib import Path

import pytest
from click.testing import CliRunner
from durable_desk import AGENTS, make_router, payments
from durable_kit import KEY, code, crash, on_every_store, on_sqlite
from durable_stores import eventually, sql

from intentrouter import AgentDefinition, BaseAgent, IntentContext, IntentEnvelope, Router, wire
from intentrouter_durable import DurableError

pytestmark = pytest.mark.usefixtures("desk")

PROGRAM = [sys.executable, "-m", "intentrouter"]
APP = ["--app", "durable_desk:make_router"]


def program(*arguments, **options):
    return subprocess.run([*PROGRAM, *arguments, *APP], capture_output=True, text=True, **options)


def durable(*arguments, make=make_router):
    """The command as its entry point gives it, without the cost of a process."""
    [point] = entry_points(group="intentrouter.commands", name="durable")
    with make() as router:
        return CliRunner().invoke(
            point.load(), arguments, obj=lambda: router, catch_exceptions=False
        )


def data(*arguments):
    return json.loads(durable(*arguments, "--json").stdout)


def send(amount, key, **options):
    with make_router() as router:
        payload = {"amount": amount} if isinstance(amount, int) else amount
        return router.send("order.refund", payload, headers={KEY: key}, **options)


def crash_while_paying(store, key="crashed"):
    Path("crash").touch()
    crash(store, lambda: send(5, key))
    Path("crash").unlink()


@on_sqlite
def test_send_and_route_honour_the_key():
    envelope = IntentEnvelope.create("order.refund", {"amount": 5}, headers={KEY: "r-1"})
    sent = program("send", "order.refund", "amount=5", "--header", f"{KEY}: r-1", "--json")
    routed = program("route", "-", "--json", input=(wire.dump_envelope(envelope) + "\n") * 2)
    responses = [wire.load_response(line) for line in (sent.stdout, *routed.stdout.splitlines())]

    assert [each.payload for each in responses] == [{"refunded": 5}] * 3
    assert len(payments()) == 1


@on_every_store
def test_list_says_how_each_request_stands(store):
    send(5, "paid", context=IntentContext(tenant_id="acme"))
    send(500, "waits")
    send({}, "fails")
    crash_while_paying(store)
    listed = [(each["key"], each["status"], each["tenantId"]) for each in data("list")]

    assert listed == [
        ("crashed", "crashed", None),
        ("fails", "failed", None),
        ("waits", "waiting", None),
        ("paid", "succeeded", "acme"),
    ]
    assert [each["key"] for each in data("list", "--unfinished")] == ["crashed", "waits"]
    assert "Raise --limit" in durable("list", "--limit", "1").stderr
    sql(store, "UPDATE durable_requests SET runs = 10 WHERE key = 'crashed'")
    assert durable("list").stdout.splitlines()[1].split()[3:] == [
        "given-up",
        "-",
        "order.refund",
        "-",
        "crashed",
    ]


def test_show_draws_how_far_a_crashed_request_got(store):
    crash_while_paying(store)
    [id] = [each["requestId"] for each in data("list")]

    assert durable("show", id).stdout.splitlines() == [
        f"Request {id}, key crashed",
        'order.refund {"amount": 5}: crashed',
        "  by refund: unfinished",
        '    1. order.find {"amount": 5}: succeeded',
        "       by cache: failed (MISS)",
        '       by database: succeeded -> {"status": "shipped"}',
        '    2. payment.refund {"amount": 5}: unfinished',
        "       by pay: unfinished",
    ]
    unfinished = data("show", id)["attempts"][0]["steps"][1]["attempts"][0]
    assert data("recover")["payload"] == {"refunded": 5}  # and the agent's print is kept out
    assert payments() == [unfinished["key"]]
    assert durable("recover").stdout == "There is nothing to recover.\n"


def test_a_question_is_listed_and_answered():
    id = send(500, "r-1", context=IntentContext(tenant_id="acme")).metadata.request_id
    [question] = data("questions", "--tenant", "acme")

    assert (question["payload"], question["requestId"]) == ({"amount": 500}, id)
    assert f"Open question {question['id']}" in durable("show", id).stdout
    assert durable("questions", "--tenant", "other").stdout == "No question is open.\n"
    with pytest.raises(DurableError, match="of tenant 'other'"):
        durable("answer", question["id"], "true", "--tenant", "other")
    answered = durable("answer", question["id"], "true")
    assert (answered.exit_code, answered.stdout) == (0, f'{id}: {{"refunded": 500}}\n')


@on_sqlite
def test_an_answer_outlives_a_router_that_cannot_start_and_the_command_says_so():
    class Broken(BaseAgent):
        definition = AgentDefinition("broken", ["broken"])

        def on_start(self):
            raise ConnectionError

        def handle_intent(self, env):
            raise AssertionError

    def broken_router():
        router = make_router()
        router.register(Broken())
        return closing(router)

    [question] = send(500, "r-1").error.details["questions"]
    answered = durable("answer", question["id"], "true", make=broken_router)

    assert (answered.exit_code, payments()) == (1, [])
    assert "AGENT_NOT_READY" in answered.stdout
    assert "The answer is stored" in answered.stderr
    assert len(data("list", "--unfinished")) == 1
    assert data("recover")["payload"] == {"refunded": 500}


@on_sqlite
@pytest.mark.parametrize("value", ["no", "False", ""])
def test_an_answer_that_is_not_json_is_refused_since_it_would_count_as_a_yes(value):
    [question] = send(500, "r-1").error.details["questions"]

    assert "is not JSON" in durable("answer", question["id"], value).stderr
    declined = durable("answer", question["id"], "false")
    assert (declined.exit_code, payments()) == (1, [])
    assert "DECLINED" in declined.stdout


@on_sqlite
def test_the_program_reports_an_unknown_question_without_a_traceback():
    done = program("durable", "answer", "nothing", "-1")

    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("Error: No question has the id 'nothing'.")


@on_sqlite
def test_a_router_without_the_plugin_is_an_error_with_the_remedy():
    assert "[plugins.durable]" in durable("list", make=lambda: Router(AGENTS)).stderr


@on_sqlite
def test_other_peoples_text_cannot_drive_the_terminal():
    evil = "\x1b[2J\u202e\nforged"
    waiting = send({"amount": 500, "note": evil}, "k", context=IntentContext(tenant_id=evil))
    shown = [
        durable(*each).stdout
        for each in (["list"], ["questions"], ["show", waiting.metadata.request_id])
    ]

    for text in shown:
        assert "forged" in text
        assert all(
            line.isprintable() and not line.startswith("forged") for line in text.split("\n")
        )


@on_every_store
def test_prune_deletes_what_ended_and_spares_what_is_unfinished(store):
    send(5, "paid")
    send({}, "fails")
    send(500, "waits")
    assert data("cancel", send(500, "cancelled").metadata.request_id)["status"] == "cancelled"
    crash_while_paying(store)
    Path("down").touch()
    durable("answer", send(500, "answered").error.details["questions"][0]["id"], "true")

    assert data("prune") == {"deleted": 0}
    assert durable("prune", "--keep-days", "0").stdout == "Deleted 3 requests.\n"
    assert {each["key"] for each in data("list")} == {"waits", "crashed", "answered"}
    for table in ("steps", "attempts", "questions"):
        orphans = "WHERE request NOT IN (SELECT id FROM durable_requests)"
        assert sql(store, f"SELECT * FROM durable_{table} {orphans}") == []


@on_every_store
@pytest.mark.parametrize("amount", [5, {}], ids=["succeeded", "failed"])
def test_a_pruned_key_has_expired_until_it_is_forgotten(amount):
    first = code(send(amount, "k"))
    durable("prune", "--keep-days", "0")

    assert [code(send(amount, "k")) for _ in range(2)] == ["KEY_EXPIRED"] * 2
    assert data("list") == []
    assert durable("prune", "--forget").stdout == "Deleted 0 requests.\nForgot 1 key.\n"
    assert code(send(amount, "k")) == first
    assert len(payments()) == (0 if first else 2)


@on_sqlite
def test_a_watcher_refuses_an_interval_that_is_no_number():
    result = durable("recover", "--watch", "--every", "nan")

    assert (result.exit_code, "Give a number of seconds" in result.output) == (2, True)


def test_two_watchers_recover_each_request_once(store):
    command = [*PROGRAM, "durable", "recover", "--watch", "--every", "0.05", *APP]
    for key in ("a", "b", "c", "later"):
        crash_while_paying(store, key)
    sql(store, "UPDATE durable_requests SET lease_until = 1e12 WHERE key = 'later'")
    watchers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    try:
        eventually(lambda: len(data("list", "--unfinished")) == 1)
        sql(store, "UPDATE durable_requests SET lease_until = 0 WHERE key = 'later'")
        eventually(lambda: data("list", "--unfinished") == [])
    finally:
        for watcher in watchers:
            watcher.send_signal(signal.SIGTERM)
            watcher.communicate()

    assert len(set(payments())) == len(payments()) == 4
