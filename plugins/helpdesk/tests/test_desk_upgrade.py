"""The files that the desk of release 1.1 left, with a refund and a message that wait."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def old_files(desk):
    for name in ("shop", "requests"):
        with closing(sqlite3.connect(desk.folder / f"{name}.db")) as database:
            dump = Path(__file__).with_name("fixtures") / f"{name}-1.1.sql"
            database.executescript(dump.read_text())


def test_they_open_whole(desk):
    say = desk.open().say

    approval, question = desk.staff.questions()
    assert "Refund 500.00 for order 17" in approval.payload["question"]
    assert "Do you sell green tea?" in question.payload["question"]
    results = [desk.staff.get(each.request_id).result for each in desk.staff.requests()]
    assert [each["text"][:14] for each in results if each] == [
        "Shall I refund",
        "I have refunde",
        "Shall I refund",
    ]
    assert say("refund order 15") == "Order 15 has already been refunded."
    assert say("refund order 16", "yes").startswith("I have refunded 100.00")
    assert desk.ledger() == [(15, 24_50), (16, 100_00)]


@pytest.mark.parametrize("is_answered_first", [False, True])
def test_the_upgrade_step_pays_a_refund_that_waited_once(desk, is_answered_first):
    def questions():
        return json.loads(desk.run("durable", "questions", "--json"))

    old = questions()[0]
    if is_answered_first:
        assert "The answer is stored" in desk.run("durable", "answer", old["id"], "true", status=1)
        assert desk.ledger() == [(15, 24_50)]

    desk.run("durable", "cancel", old["requestId"])
    anew = ["order.refund", '{"order": 17}', "--tenant", "demo", "--key", old["requestId"]]
    for _ in range(2):
        desk.run("durable", "start", *anew)
    desk.run("durable", "recover")
    _, new = questions()
    desk.run("durable", "answer", new["id"], "true")

    assert desk.ledger() == [(15, 24_50), (17, 500_00)]
    assert desk.open().say("refund order 17") == "Order 17 has already been refunded."
