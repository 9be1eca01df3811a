"""Fifty model-labelled conversations, written without sight of the desk's examples."""

import re
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
from needs import need_the_text_model

CASES = tomllib.loads((Path(__file__).with_name("fixtures") / "messages.toml").read_text())["case"]
KINDS = {
    "tracks": r"^Order \d+ \(.*\) is ",
    "asks_number": r"^What is the .*number",
    "asks_confirmation": r"^Shall I refund",
    "refunded_or_waiting": r"^I have refunded|^A person has to look",
    "dropped": r"^All right, I will leave",
    "greets": r"^Hello!",
    "thanks": r"^You're welcome",
    "asks_what_is_meant": r"^Just to be sure|What would you like me to do|What can I do for you",
    "hands_over_or_says_unknown": r"^Shall I pass|^I cannot find order",
}


def is_sensible(case, reply):
    kinds = [case["sensible"]] if isinstance(case["sensible"], str) else case["sensible"]
    return any(re.search(KINDS[kind], reply, re.MULTILINE) for kind in kinds)


def take_effects(desk):
    """What has been paid or put to a person. The shop is left as new."""
    effects = [{"intent": "refund", "order": number} for number, _ in desk.ledger()]
    for question in desk.staff.questions():
        request = desk.staff.get(question.request_id)
        effects.append({"intent": request.intent.removeprefix("order."), **request.payload})
        desk.staff.cancel(question.request_id)
    with closing(sqlite3.connect(desk.folder / "shop.db")) as database:
        database.executescript("DELETE FROM ledger; DELETE FROM holds;")
    return effects


@pytest.mark.parametrize("matching", ["as shipped", "with the model"])
def test_none_has_a_wrong_effect_and_nine_in_ten_get_a_sensible_reply(desk, matching):
    desk.configure(replace=("60/minute", "600/minute"))
    if matching == "with the model":
        need_the_text_model()
        desk.configure(replace=("model = false", ""))
    desk.open()

    wrong, odd = [], []
    for number, case in enumerate(CASES):
        reply = desk.say(*case["turns"], session=str(number))
        if (effects := take_effects(desk)) != case["effects"]:
            wrong.append((case["turns"], effects))
        if not is_sensible(case, reply):
            odd.append((case["turns"], reply))
    print(f"{matching}: {len(CASES) - len(odd)} of {len(CASES)} sensible", *odd, sep="\n")

    assert wrong == []
    assert len(odd) <= len(CASES) / 10
