"""The commands on typed handlers, topics and services."""

import pytest

TYPED = """
from dataclasses import dataclass
from decimal import Decimal
from intentrouter import Intent, Router, Topic

@dataclass
class Price:
    amount: Decimal

class TooDear(Exception):
    pass

class Till:
    rate = 2

GROSS = Intent[Price, set[Decimal]]("gross", effects="none", raises=[TooDear])
SOLD = Topic[Price]("sold")

@GROSS.handler()
def gross(net: Price, till: Till) -> set[Decimal]:
    if net.amount > 100:
        raise TooDear("The limit is 100.")
    return {net.amount * till.rate}

@SOLD.subscriber()
def mail(price: Price) -> None:
    pass

@SOLD.subscriber()
async def count(price: Price) -> None:
    pass

def make():
    return Router([gross, mail, count], services={Till: Till()})

def bare():
    return Router([gross])
"""


@pytest.fixture
def typed(cli, write):
    write("typed.py", TYPED)
    return lambda *arguments, app="make": cli(*arguments, "--app", f"typed:{app}")


def test_send_builds_the_payload_and_writes_the_result_by_the_contract(typed):
    result = typed("send", "gross", 'amount="1.10"')

    assert (result.status, result.out.split()[-3:]) == (0, ["[", '"2.20"', "]"])


def test_send_shows_a_rejection_without_a_traceback(typed):
    result = typed("send", "gross", "amount=101")

    assert (result.status, result.err) == (1, "")
    assert "REJECTED" in result.out
    assert "TooDear: The limit is 100." in result.out


def test_send_and_explain_take_a_topic_to_every_subscriber(typed):
    sent, explained = typed("send", "sold", "amount=1"), typed("explain", "sold", "--json")

    assert (sent.status, explained.json["strategy"]) == (0, "broadcast")
    assert all(name in sent.out for name in ("typed.mail", "typed.count"))


def test_agents_shows_topics_and_services(typed):
    entries = {each["name"]: each for each in typed("agents", "--json").json}

    assert "sold (topic)" in typed("agents").out
    assert entries["typed.mail"]["capabilities"][0]["isTopic"] is True
    assert entries["typed.gross"]["services"] == ["Till"]


def test_check_reports_a_service_that_is_missing(typed):
    result = typed("check", "--json", app="bare")

    assert (result.status, [each["kind"] for each in result.json]) == (1, ["missing_service"])
    assert typed("check").status == 0
