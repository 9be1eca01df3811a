"""Typed calls, topics and undos are recorded, shown and replayed."""

import threading
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal

import pytest

from intentrouter import AgentContext, ErrorInfo, Intent, Router, Topic, agent, hookimpl
from intentrouter_journal import Journal

EXECUTE = ("--execute", "--allow", "once")


@dataclass
class Seat:
    price: Decimal
    row: int = 1


class TooDearError(Exception):
    def __init__(self, price: Decimal, password: str):
        super().__init__()
        self.price, self.password = price, password


BOOK = Intent[Decimal, Seat]("book", effects="repeatable")
HOLD = Intent[Decimal, Seat]("hold", effects="repeatable", raises=[TooDearError])
RELEASE = Intent[Seat, None]("release")
SOLD = Topic[Seat]("seat.sold")


@HOLD.handler(name="holder")
def hold(price: Decimal) -> Seat:
    if price > 100:
        raise TooDearError(price, "hunter2")
    return Seat(price)


@RELEASE.handler(name="releaser")
def release(seat: Seat, context: AgentContext) -> ErrorInfo | None:
    return None if seat.price else context.error("Stuck.", code="STUCK")


@BOOK.handler(name="booker", node_priority=1)
def book(price: Decimal, context: AgentContext) -> Seat | ErrorInfo:
    context.call(HOLD, price, undo=RELEASE)
    return context.error("Declined.", code="DECLINED")


AGENTS = [hold, release, book]


def record(file, agents, intent, payload, **options):
    with Router(agents, plugins=[Journal(file)]) as router:
        return router.send(intent, payload, **options)


def replay(file, agents, *arguments):
    with closing(Router(agents)) as today:
        return file.run("replay", *arguments, router=today).stdout


def assert_replays_alike(file, agents):
    for arguments in ((), EXECUTE):
        assert replay(file, agents, *arguments) == "Replayed 1 request: 0 with a difference.\n"


@pytest.mark.parametrize(("price", "shown"), [("9.90", '"price": "9.90"'), ("101", "REJECTED")])
def test_a_typed_call_and_a_rejection_are_shown_and_replay_alike(file, price, shown):
    record(file, AGENTS, HOLD, Decimal(price))

    assert shown in file.run("show", "@1").stdout
    assert b"hunter2" not in file.all_bytes()
    assert_replays_alike(file, AGENTS)


def test_a_result_that_the_senders_contract_has_built_is_no_difference(file):
    def untyped(price):
        return [agent("hold", name="untyped")(lambda env: {"price": price})]

    record(file, untyped("1.50"), HOLD, Decimal(1))

    assert_replays_alike(file, untyped("1.50"))
    assert "2.50" in replay(file, untyped("2.50"), *EXECUTE)


@pytest.mark.parametrize("count", [0, 2])
def test_a_topic_replays_as_one_though_no_agent_knows_it(file, count):
    agents = [agent("seat.*", name=f"a{n}")(lambda env: None) for n in range(count)]
    record(file, agents, SOLD, Seat(Decimal(1)))

    assert_replays_alike(file, agents)


@pytest.mark.parametrize(("price", "remark"), [(1, "undone"), (0, "its undo failed")])
def test_an_undo_and_its_step_are_marked_in_the_tree_and_the_page(file, tmp_path, price, remark):
    record(file, AGENTS, BOOK, Decimal(price))

    tree = file.run("show", "@1", "--html", tmp_path / "page.html").stdout
    assert f"hold -> holder [repeatable] ({remark})" in tree
    assert "release -> releaser [once] (undo)" in tree
    assert "Late undo" not in tree
    page = (tmp_path / "page.html").read_text()
    assert f"({remark})" in page
    assert "(undo)" in page
    assert_replays_alike(file, AGENTS)


@pytest.mark.parametrize("strategy", ["fallback", "parallel"])
def test_a_fallback_or_a_race_past_undone_work_replays_alike(file, strategy):
    holder = HOLD.handler(name="holder", effects="once")(hold)
    backup = agent("book", name="backup", effects="none")(
        lambda env, context: context.error("Full.", code="DECLINED")
    )
    agents = [holder, release, book, backup]

    response = record(file, agents, BOOK, Decimal(1), strategy=strategy)

    assert [len(each.follow_ups) for each in response.attempts] == [2, 0]
    assert_replays_alike(file, agents)


def test_a_replay_takes_no_step_whose_undo_it_would_withhold(file):
    record(file, AGENTS, BOOK, Decimal(1))
    held = []

    @HOLD.handler(name="holder")
    def holder(price: Decimal) -> Seat:
        held.append(price)
        return Seat(price)

    report = replay(file, [holder, release, book], "--execute", "--allow", "repeatable")

    assert "'holder' has an undo with effects=\"once\"" in report
    assert held == []


def test_the_undo_of_a_late_answer_is_shown_below_the_tree(file, tmp_path):
    answered, released = threading.Event(), threading.Event()
    slow = agent("hold", name="slow", timeout=0.05)(lambda env: answered.wait(60) and {"price": 1})

    class Watch:
        @hookimpl(trylast=True)
        def intentrouter_routed(self, request):
            if request.undoes is not None:
                released.set()

    with Router([slow, release, book], plugins=[Journal(file), Watch()]) as router:
        router.send(BOOK, Decimal(1))
        answered.set()
        assert released.wait(60)

    tree = file.run("show", "@1", "--html", tmp_path / "page.html").stdout
    for text in (tree, (tmp_path / "page.html").read_text()):
        assert "Late undo of hold: release  ok" in text
