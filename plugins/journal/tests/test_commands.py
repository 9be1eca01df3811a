import json
import os
import subprocess
import sys

import click
import pytest

from intentrouter import IntentContext, IntentEnvelope, Router, agent
from intentrouter_journal import Journal


@agent("order.*")
def orders(env, context):
    return context.emit_intent("mail.send", env.payload)


@agent("mail.send")
def mailer(env, context):
    return context.error(env.payload["fail"], code="BOUNCED") if env.payload else "sent"


def record(file, *envelopes):
    with Router([orders, mailer], plugins=[Journal(file)]) as router:
        return [router.route(envelope) for envelope in envelopes]


@pytest.fixture
def four(file):
    create = IntentEnvelope.create
    responses = record(
        file,
        create("order.create", context=IntentContext(tenant_id="acme"), trace_id="abc1"),
        create("order.create@2.0", {"fail": "No"}, trace_id="abc2"),
        create("mail.send", trace_id="abc"),
        create("orders[1]"),
    )
    file.sql("UPDATE requests SET started = 946684800 WHERE number = 1")  # 2000 began
    return responses


@pytest.mark.usefixtures("four")
@pytest.mark.parametrize(
    ("filters", "numbers"),
    [
        ("", [4, 3, 2, 1]),
        ("--limit 2", [4, 3]),
        ("--intent order.create", [2, 1]),
        ("--intent order.create@2", [2]),
        ("--intent order.*", [2, 1]),
        ("--intent orders[1]", [4]),
        ("--agent mailer", [3, 2, 1]),
        ("--agent mail", []),
        ("--outcome OK", [3, 1]),
        ("--outcome failed", [4, 2]),
        ("--outcome success", [3, 1]),
        ("--outcome error", [4, 2]),
        ("--outcome bounced", [2]),
        ("--tenant acme", [1]),
        ("--since 2h --agent orders", [2]),
        ("--until 2000-01-02", [1]),
        ("--until 2000-01-01T00:30+01:00", []),
        ("--unfinished", []),
    ],
)
def test_list_filters(file, filters, numbers):
    assert file.numbers(*filters.split()) == numbers


def test_show_takes_any_id_in_the_tree_or_its_start(file, four):
    root, follow_up = four[0].metadata, four[0].follow_ups[0].metadata
    ids = [root.trace_id, root.request_id, follow_up.trace_id, follow_up.request_id]
    for each in [*ids, follow_up.trace_id[:12], root.request_id[:12].upper(), "@1"]:
        assert file.json("show", each)["number"] == 1
    assert file.json("show", "abc")["number"] == 3


def test_ids_are_found_and_forgotten_however_far_apart_their_requests_are(file):
    def sent(trace_id):
        return IntentEnvelope.create("order.x", trace_id=trace_id, correlation_id="all")

    record(file, sent("old-1"), sent("moved"))
    file.sql("UPDATE requests SET number = 100000 WHERE number = 2")
    record(file, sent("new-1"))
    assert [file.json("show", each)["number"] for each in ("old", "new")] == [1, 100001]
    assert file.run("show", "all").stderr == "The id also finds @100000 order.x, @1 order.x.\n"
    file.run("prune", "--keep-requests", 0)
    assert file.sql("SELECT DISTINCT request FROM ids") == [(2,)]


def test_ids_are_found_before_and_after_their_batch_is_indexed(file):
    def sent(trace_id):
        return IntentEnvelope.create("mail.send", trace_id=trace_id, correlation_id="all")

    long = IntentEnvelope.create("mail.send", trace_id='"' * 200, correlation_id="c" * 200)
    record(file, long, *(sent(f'"{number}\\é') for number in range(2, 516)))
    for number in (2, 255, 256, 257, 259, 260, 512, 513, 515):
        for each in (f'"{number}\\é', f'"{number}\\'):
            assert file.json("show", each)["number"] == number
    assert file.json("show", "cccc" * 9)["number"] == 1
    others = ", ".join(f"@{number} mail.send" for number in range(514, 509, -1))
    assert file.run("show", "all").stderr == f"The id also finds {others}.\n"


def test_a_requests_own_id_beats_those_that_are_correlated_by_it(file):
    first = IntentEnvelope.create("mail.send")
    shared = first.metadata.request_id
    record(file, first, *(IntentEnvelope.create("order.x", correlation_id=shared) for _ in "ab"))
    result = file.run("show", shared)
    assert result.stdout.startswith("@1 mail.send  ok")
    assert result.stderr == "The id also finds @3 order.x, @2 order.x.\n"


@pytest.mark.usefixtures("four")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "ab"], "Several ids begin with 'ab'"),
        (["show", "zzz"], "No request has 'zzz' as its number, its id"),
        (["show", ""], "The id is empty"),
        (["list", "--since", "yesterday"], "is no time"),
        (["prune"], "Say what to keep"),
        (["prune", "--keep-days", "nan"], "Give a number"),
        (["prune", "--keep-days", "30d"], "Give a number"),
        (["prune", "--keep-days", "-1"], "Give a number"),
        (["replay", "@1", "--agent", "x"], "one or the other"),
        (["replay", "--send-redacted"], "needs --execute"),
    ],
)
def test_a_wrong_call_says_what_to_do(file, arguments, message):
    result = file.run(*arguments)
    assert result.exit_code != 0
    assert message in result.stderr


def test_a_number_without_its_sign_is_not_taken_for_the_start_of_an_id(file):
    record(file, *(IntentEnvelope.create("mail.send", trace_id=each) for each in ("2a", "1")))
    assert "Write @2 for the request of that number" in file.run("show", "2").stderr
    assert file.json("show", "1")["number"] == 2


def test_list_finds_unfinished_requests_by_the_outcome_that_it_prints(schema_1):
    assert schema_1.numbers("--outcome", "unfinished") == [2]


def test_list_fits_a_narrow_terminal_and_keeps_to_one_line_in_a_pipe(file):
    intent = "order.payment.authorize_with_the_issuing_bank"
    record(file, IntentEnvelope.create(intent, {"fail": "No"}))
    assert len(file.run("list").stdout.splitlines()) == 2
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "intentrouter", "journal", "list", "--db", file]
    subprocess.run(command, stdout=terminal, env={**os.environ, "COLUMNS": "80"}, check=True)
    os.write(terminal, b"end\n")
    with open(screen) as output, open(terminal):
        lines = [click.unstyle(line).rstrip() for line in iter(output.readline, "end\n")]
    assert max(map(len, lines)) <= 80
    assert lines[2].split()[:5:4] == ["@1", "BOUNCED"]
    assert lines[3] == f"  {intent} -> orders"


def test_recorded_text_cannot_drive_the_terminal(file):
    nasty = "\x1b[2J\n@9 forged\u202e"
    context = IntentContext(tenant_id=nasty)
    record(file, IntentEnvelope.create("order.x", {"fail": nasty}, context=context, trace_id=nasty))
    for arguments in (["list"], ["show", "@1"]):
        lines = file.run(*arguments).stdout.splitlines()
        assert any(r"\x1b[2J" in line for line in lines)
        assert all(line.isprintable() and not line.startswith("@9") for line in lines)


@pytest.mark.usefixtures("four")
def test_prune_by_age_and_by_count(file):
    assert file.json("prune", "--keep-days", 30) == {"deleted": 1, "kept": 3}
    assert file.run("prune", "--keep-requests", 2).stdout == "Deleted 1 request and kept 2.\n"
    assert file.numbers() == [4, 3]


@pytest.fixture
def intentrouter(tmp_path):
    """The real program, in a folder with a config."""
    (tmp_path / "intentrouter.toml").write_text(
        '[router]\nplugins = ["journal"]\n[plugins.journal]\npath = "journal.db"\nkeep_requests = 3'
    )
    return lambda *arguments: subprocess.run(
        [sys.executable, "-m", "intentrouter", "journal", *arguments],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("command", ["list", "show x --db other.db", "prune", "replay --execute"])
def test_the_commands_make_no_journal(intentrouter, tmp_path, command):
    result = intentrouter(*command.split())
    assert result.returncode == 2
    assert "There is no journal at" in result.stderr
    assert os.listdir(tmp_path) == ["intentrouter.toml"]


@pytest.mark.usefixtures("four")
def test_the_commands_use_the_routers_journal_and_only_prune_applies_its_retention(intentrouter):
    assert intentrouter("replay").returncode == 1
    assert len(json.loads(intentrouter("list", "--json").stdout)) == 4
    assert intentrouter("prune").stdout == "Deleted 1 request and kept 3.\n"
