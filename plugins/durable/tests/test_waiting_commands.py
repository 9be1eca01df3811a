"""`intentrouter durable` on waits and undos, and what the journal says of them."""

import json
import re
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib.metadata import entry_points

import attrs
import pytest
from click.testing import CliRunner
from durable_kit import Script, code, on_sqlite

from intentrouter import IntentContext, agent
from intentrouter_durable import DurableError, ask, sleep, wait_for
from intentrouter_durable.testing import move_clock
from intentrouter_journal import Journal

ADA = IntentContext(tenant_id="acme", user_id="ada")
HALF_A_MINUTE = timedelta(seconds=30)  # so that a slow machine shows the same minutes


@attrs.frozen
class Payment:
    cents: int


@agent("book", effects="repeatable")
def book(env, context):
    context.emit_intent("hold", env.payload, undo="release").unwrap()
    if not ask(context, env.payload, expires=timedelta(days=2, minutes=30), default=False):
        return context.error("Declined.", code="DECLINED")
    expires = timedelta(hours=3) + HALF_A_MINUTE
    return wait_for(context, f"paid:{env.payload}", Payment, expires=expires).cents


@agent("remind", effects="repeatable")
def remind(env, context):
    sleep(context, timedelta(minutes=90) + HALF_A_MINUTE)
    return env.payload


def run(app, *arguments, group="durable"):
    [point] = entry_points(group="intentrouter.commands", name=group)
    return CliRunner().invoke(
        point.load(), arguments, obj=lambda: app.router, catch_exceptions=False
    )


def data(app, *arguments, **options):
    return json.loads(run(app, *arguments, "--json", **options).stdout)


def shown(app, *arguments):
    """Its lines, without what differs from run to run."""
    text = re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", "TIME", run(app, *arguments).stdout)
    return re.sub(r"\b[0-9a-f]{32}\b", "ID", text).splitlines()


def cells(lines):
    return [re.split(r"  +", line) for line in lines]


@pytest.fixture
def agency(start):
    def agency(*releases, **settings):
        release = Script("release", *releases or [None], effects="repeatable")
        return start(book, remind, Script("hold", 17), release, **settings)

    return agency


def booked(app, city="Lisbon", context=ADA):
    """The ids of the request and of its question."""
    details = app.send("book", city, key=city, context=context).error.details
    return details["request_id"], details["questions"][0]["id"]


def test_questions_say_whose_they_are_what_they_ask_for_and_how_long(start, agency):
    app = agency()
    booked(app)
    start(Script("order", lambda context: context.emit_intent("human.ask", {"a": 1}))).send()
    move_clock(app.durable, timedelta(hours=5))

    assert cells(shown(app, "questions")) == [
        ["Question", "Tenant", "User", "Intent", "Answer", "Time left", "Asks"],
        ["ID", "acme", "ada", "book", "bool", "1 d 19 h", '"Lisbon"'],
        ["ID", "-", "-", "order", "any JSON", "no limit", '{"a": 1}'],
    ]
    [question] = data(app, "questions", "--tenant", "acme")
    asked, expires = (datetime.fromisoformat(question[it]) for it in ("askedAt", "expiresAt"))
    assert (expires - asked).total_seconds() == pytest.approx(48.5 * 3600)
    assert (question["userId"], question["answerSchema"]) == ("ada", {"type": "boolean"})


def test_show_draws_each_wait_and_who_answered(agency):
    app = agency()
    id, question = booked(app)
    assert shown(app, "show", id)[5:] == [
        '    2. human.ask "Lisbon": waiting',
        "       waits for an answer (bool) until TIME UTC, 2 d 0 h left",
        "Due at TIME UTC",
        'Open question ID: "Lisbon"',
    ]

    assert run(app, "answer", question, "true", "--by", "grace").exit_code == 0
    assert shown(app, "show", id) == [
        "Request ID, key Lisbon, tenant acme, user ada",
        'book "Lisbon": waiting',
        "  by book: unfinished",
        '    1. hold "Lisbon": succeeded',
        "       by hold: succeeded -> 17",
        '    2. human.ask "Lisbon": succeeded',
        '       answered by "grace" at TIME UTC -> true',
        '    3. durable.wait_for {"signal": "paid:Lisbon"}: waiting',
        "       waits for a signal (Payment) until TIME UTC, 3 h 0 min left",
        "Due at TIME UTC",
    ]
    assert [each["answeredBy"] for each in data(app, "show", id)["waits"]] == ["grace", None]

    signalled = run(app, "signal", "paid:Lisbon", '{"cents": 5}', "--tenant", "acme")
    assert (signalled.exit_code, signalled.stdout) == (0, f"{id}: 5\n")
    assert shown(app, "show", id)[-1] == '       signalled at TIME UTC -> {"cents": 5}'


def test_a_request_is_unfinished_until_its_undo_is_done_and_show_draws_that(agency):
    app = agency("DOWN", None)
    id, _ = booked(app)
    move_clock(app.durable, timedelta(days=3))
    assert run(app, "recover").exit_code == 1

    assert cells(shown(app, "list", "--unfinished"))[1][2] == "failed (undoing)"
    assert shown(app, "show", id)[1:9] == [
        'book "Lisbon": failed (DECLINED), undoing',
        "  by book: failed (DECLINED)",
        '    1. hold "Lisbon": succeeded',
        "       by hold: succeeded -> 17",
        "       undo release 17: failed (DOWN)",
        "          by release: failed (DOWN)",
        '    2. human.ask "Lisbon": failed (WAIT_EXPIRED)',
        "       expired at TIME UTC",
    ]
    app.recover_later()
    assert data(app, "list", "--unfinished") == []
    assert shown(app, "show", id)[5] == "       undo release 17: succeeded"


@on_sqlite
@pytest.mark.parametrize(
    ("outcome", "said"),
    [
        ("DECLINED", "The answer is stored.\n"),
        ("DOWN", "The answer is stored. Mend the cause and run `durable recover`.\n"),
    ],
)
def test_answer_sends_a_person_to_recover_only_if_the_request_has_not_ended(start, outcome, said):
    def order(context):
        return ask(context, "Pay?") and context.call("pay")

    app = start(Script("order", order, effects="repeatable"), Script("pay", outcome))
    app.send()

    result = run(app, "answer", app.durable.questions()[0].id, "true")

    assert (result.exit_code, result.stderr) == (1, said)


@on_sqlite
@pytest.mark.parametrize(
    ("release", "status", "said"),
    [
        (None, 0, "Cancelled ID."),
        ("DOWN", 1, "Cancelled ID, but it is not undone yet. `durable recover` goes on."),
        ("REFUSED", 1, "Cancelled ID, but a step could not be undone. `durable show` says which."),
    ],
)
def test_cancel_says_whether_all_is_undone(agency, release, status, said):
    app = agency(release)
    id, _ = booked(app)
    cancelled = run(app, "cancel", id)

    assert (cancelled.exit_code, cancelled.stdout) == (status, said.replace("ID", id) + "\n")
    assert shown(app, "show", id)[-1] == "       withdrawn"


@on_sqlite
def test_cancel_keeps_an_undos_print_out_of_its_json(agency):
    app = agency(lambda context: print("Releasing..."))
    id, _ = booked(app)

    assert data(app, "cancel", id) == {"requestId": id, "status": "cancelled", "undone": True}


@on_sqlite
def test_show_draws_a_sleep(agency):
    app = agency()
    id = app.send("remind").metadata.request_id
    assert shown(app, "show", id)[3:5] == [
        "    1. durable.sleep: waiting",
        "       sleeps until TIME UTC, 1 h 30 min left",
    ]

    move_clock(app.durable, timedelta(hours=2))
    assert run(app, "recover").exit_code == 0
    assert shown(app, "show", id)[-1] == "       slept until TIME UTC"


@on_sqlite
def test_a_signal_that_comes_first_says_whom_it_is_kept_for(agency):
    app = agency()
    early = partial(run, app, "signal", "paid:Lisbon", '{"cents": 5}')

    assert early().stdout.startswith("The signal is stored for requests with no tenant. No request")
    assert early("--json").stdout == ""
    assert app.durable.answer(booked(app, context=None)[1], True).payload == 5


@on_sqlite
def test_no_resume_leaves_the_request_to_a_watcher(agency):
    app = agency()
    id, question = booked(app, context=None)
    for command in (["answer", question, "true"], ["signal", "paid:Lisbon", '{"cents": 5}']):
        assert run(app, *command, "--no-resume").stdout.endswith("No request was resumed here.\n")
        assert cells(shown(app, "list"))[1][3] == "now"
        assert len(app.durable.recover()) == 1

    assert app.durable.get(id).result == 5


@on_sqlite
def test_a_value_of_another_type_is_refused_and_the_wait_stays_open(agency):
    app = agency()
    id, question = booked(app, context=None)
    with pytest.raises(DurableError, match="of the type bool"):
        run(app, "answer", question, '"false"')
    app.durable.answer(question, True)
    with pytest.raises(DurableError, match="of the type Payment"):
        run(app, "signal", "paid:Lisbon", "-5")

    assert [each.status for each in app.durable.get(id).waits] == ["answered", "open"]


def test_start_stores_a_request_once_and_runs_nothing_before_its_time(agency):
    app = agency()
    command = "start", "remind", '"tea"', "--key", "k", "--tenant", "acme", "--user", "ada"
    id = run(app, *command, "--at", "2.51h").stdout.strip()

    assert data(app, *command)["requestId"] == id
    assert app.durable.recover() == []
    assert cells(shown(app, "list", "--unfinished")) == [
        ["Request", "Sent (UTC)", "Status", "Due", "Intent", "Tenant", "Key"],
        ["ID", "TIME", "waiting", "in 2 h 30 min", "remind", "acme", "k"],
    ]
    assert data(app, "list", "--tenant", "other") == []
    for _ in range(2):
        move_clock(app.durable, timedelta(hours=3))
        app.durable.recover()
    assert app.send("remind", "tea", context=ADA).payload == "tea"


@on_sqlite
@pytest.mark.parametrize("at", ["2999-01-31T12:00", "2999-01-31 14:00+02:00", "2999-01-31t12:00z"])
def test_a_time_is_in_utc_unless_it_has_an_offset(agency, at):
    started = data(agency(), "start", "remind", "--key", "k", "--at", at)

    assert datetime.fromisoformat(started["dueAt"]) == datetime(2999, 1, 31, 12, tzinfo=UTC)


@on_sqlite
@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["start", "remind", "--key", "k", "--at", "tomorrow"], "a delay like 15m"),
        (["start", "remind", "--key", "k", "--at", "99999999999w"], "is no time"),
        (["start", "remind", "name=Ada", "--key", "k"], "is not JSON"),
        (["start", "no such name", "--key", "k"], "'no such name'"),
        (["start", "remind"], "--key"),
        (["signal", "", "1"], "1 to 255 characters"),
        (["signal", "paid", "yes"], "is not JSON"),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_stored(agency, arguments, said):
    app = agency()
    result = run(app, *arguments)

    assert (result.exit_code, app.durable.requests()) == (2, [])
    assert said in result.stderr


@on_sqlite
def test_other_peoples_text_stays_text(agency):
    app, evil = agency(), "\x1b[2J\u202e\nforged"
    id, question = booked(app, context=IntentContext(tenant_id=evil, user_id=evil))
    printed = [run(app, "questions"), run(app, "signal", "other", "1", "--tenant", evil)]
    run(app, "answer", question, "true", "--by", evil)

    for text in [each.output for each in (*printed, run(app, "show", id), run(app, "list"))]:
        assert "forged" in text
        assert all(it.isprintable() and not it.startswith("forged") for it in text.split("\n"))


@on_sqlite
@pytest.mark.parametrize("rows_between", [0, 300], ids=["recent", "indexed"])
def test_the_journal_agrees_on_what_still_waits(agency, tmp_path, rows_between):
    app = agency(plugins=[Journal(tmp_path / "journal.db")])
    ids = {city: booked(app, city, None) for city in ("open", "resent", "next", "no", "taken up")}
    booked(app, "resent", None)
    assert code(app.send("book", "another payload", key="open")) == "KEY_CONFLICT"
    app.durable.answer(ids["next"][1], True)
    app.durable.answer(ids["no"][1], False)
    app.durable.answer(ids["taken up"][1], False, resume=False)
    assert code(app.send("book", "taken up", key="taken up")) == "DECLINED"
    app.durable.cancel(booked(app, "cancelled", None)[0])
    app.durable.cancel(app.send("remind", key="nothing to undo").metadata.request_id)
    app.durable.start("remind", "later", key="later", at=timedelta(days=1))
    for _ in range(rows_between):
        app.router.send("hold")

    journal = partial(data, app, group="journal")
    rows = journal("list", "--outcome", "waiting")
    waiting = [journal("show", f"@{row['number']}")["envelope"]["payload"] for row in rows]
    assert sorted(waiting) == ["later", "next", "open", "resent"]
    assert sorted(waiting) == sorted(each["key"] for each in data(app, "list", "--unfinished"))
    assert [each["status"] for each in journal("list", "--outcome", "waited")] == ["waited"] * 6
