"""Contracts, topics and undo work over every link as they do in one process."""

import asyncio
from datetime import date
from decimal import Decimal
from uuid import UUID

import pytest
import remote_contracts as shop
from remote_contracts import Order, Seat
from remote_rigs import HttpRig, ProcessRig, eventually, lines
from sqlalchemy import create_engine
from sqlalchemy.orm import sessionmaker

from intentrouter import AgentContext, ErrorInfo, Intent, IntentError, Router, agent, aio, hookimpl
from intentrouter_remote import ProcessAgent
from intentrouter_transactions import SQLAlchemyTransactions

RELEASED = "release Decimal('9.90')"
MAILED = "mail Decimal('9.90')"


def moved(rig, *names):
    """Those agents at the other end. A child's follow-ups need the others here."""
    if not isinstance(rig, ProcessRig):
        return rig.agents(*names)
    services = "remote_contracts:SERVICES"
    children = [ProcessAgent(f"remote_contracts:{name}", services=services) for name in names]
    return children + [each for each in shop.AGENTS if each.__name__ not in names]


@pytest.fixture(scope="module")
def far(rig):
    agents = moved(rig, "gross", "gross_later", "days", "quote", "jam", "mail", "book")
    with Router(agents) as router:
        yield router


@pytest.fixture(scope="module")
def parent():
    with Router(moved(ProcessRig(), "book", "book_later")) as router:
        yield router


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger"


@pytest.mark.parametrize("intent", [shop.GROSS, shop.GROSS_LATER])
def test_a_call_gives_its_contracts_result_or_raises_its_rejection(far, intent):
    assert repr(far.call(intent, Decimal("2.20"))) == "Decimal('3.300')"
    with pytest.raises(shop.TooDear) as raised:
        far.call(intent, Decimal(101))
    assert repr(raised.value.price) == "Decimal('101')"


def test_dates_and_uuids_arrive_as_they_were_sent(far):
    due = {UUID(int=0): date(2030, 1, 1), UUID(int=1): date(2030, 1, 2)}

    assert far.call(shop.DAYS, due) == {date(2030, 1, 2)}


def test_a_remote_handlers_own_call_gives_a_result_or_a_rejection(far):
    assert far.call(shop.QUOTE, Decimal(2)) == [2, 4]
    assert far.call(shop.QUOTE, Decimal(101)) == [-101]


def test_a_topic_that_a_remote_agent_emits_needs_no_subscriber(far):
    assert [each.message for each in far.check() if each.kind == "unserved_emit"] == []


def test_an_async_host_calls_and_notifies(rig, ledger):
    async def host():
        async with aio.AsyncRouter(Router(moved(rig, "gross", "mail"))) as router:
            await router.notify(shop.SOLD, Seat(str(ledger), Decimal("9.90")))
            return await router.call(shop.GROSS, Decimal(2))

    assert repr(asyncio.run(host())) == "Decimal('3.0')"
    assert lines(ledger) == [MAILED]


def test_a_service_that_fails_to_be_left_fails_the_call(far):
    error = far.send(shop.JAM).error

    assert (error.code, error.may_have_run) == ("SERVICE_ERROR", True)


def test_a_topic_fails_after_the_local_turns_until_a_peer_has_listed_its_agents(tmp_path, ledger):
    @shop.SOLD.subscriber()
    def count(seat: Seat) -> None:
        shop.note(seat.ledger, "count")

    peer, seat = HttpRig(tmp_path), Seat(str(ledger), Decimal("9.90"))
    with Router([count, *peer.connect()]) as router:
        with pytest.raises(IntentError, match="has not listed its agents"):
            router.notify(shop.SOLD, seat)
        assert lines(ledger) == ["count"]
        with peer:
            eventually(lambda: router.send(shop.PRICED, Decimal(1)).ok)
            router.notify(shop.SOLD, seat)

    assert sorted(lines(ledger)) == ["count", "count", MAILED]


def test_topics_go_on_without_a_peer_whose_stand_in_is_unregistered(tmp_path):
    (stand_in,) = HttpRig(tmp_path).connect()
    with Router([stand_in]) as router:
        assert router.send(shop.PRICED, Decimal(1)).error.code == "TRANSPORT_ERROR"
        router.unregister(stand_in.definition.name)
        assert router.send(shop.PRICED, Decimal(1)).ok


def test_a_childs_topics_are_in_the_tree_once_and_need_no_subscriber(parent, ledger, caplog):
    response = parent.send(shop.BOOK, Order(str(ledger), ["notify"]))

    sent = [(each.metadata.intent, each.ok) for each in response.follow_ups]
    assert sent == [(each, True) for each in (shop.HOLD, shop.SOLD, shop.PRICED, shop.PRICED)]
    assert lines(ledger) == ["hold", MAILED, "notified"]
    assert caplog.text == ""


@pytest.mark.parametrize("intent", [shop.BOOK, shop.BOOK_LATER])
def test_a_childs_notification_waits_for_the_parents_commit(intent, ledger, tmp_path):
    checkout = Intent[list[str], str]("checkout")

    @checkout.handler()
    def check_out(deeds: list[str], context: AgentContext) -> str:
        return context.call(intent, Order(str(ledger), deeds))

    engine = create_engine(f"sqlite:///{tmp_path / 'shop.db'}")
    plugin = SQLAlchemyTransactions(sessionmaker(engine), checkout)
    agents = [check_out, *moved(ProcessRig(), "book", "book_later")]
    with Router(agents, plugins=[plugin]) as router:
        router.call(checkout, ["notify"])
        committed = lines(ledger)
        ledger.unlink()
        assert not router.send(checkout, ["notify", "refuse"]).ok
    engine.dispose()

    assert committed == ["hold", "notified", MAILED]
    assert lines(ledger) == ["hold", "notified", RELEASED]


@pytest.mark.parametrize(
    ("intent", "deeds"),
    [
        (shop.BOOK, ["refuse"]),
        (shop.BOOK, ["raise"]),
        (shop.BOOK, ["doubt"]),
        (shop.BOOK, ["release", "refuse"]),
        (shop.BOOK_LATER, ["refuse"]),
    ],
)
def test_a_childs_step_is_undone_once_and_the_failure_is_a_local_one(parent, ledger, intent, deeds):
    def outcome(router):
        response = router.send(intent, Order(str(ledger), deeds))
        error, tree = response.error, [str(each.metadata.intent) for each in response.follow_ups]
        return error.code, error.may_have_run, error.retryable, error.details.get("standing"), tree

    remote = outcome(parent)
    assert lines(ledger) == ["hold", RELEASED]
    with Router(shop.AGENTS) as near:
        assert remote == outcome(near)


@pytest.mark.parametrize(("deed", "timeout"), [("die", None), ("hang", 2)])
def test_a_step_is_undone_once_when_its_child_is_killed(ledger, deed, timeout):
    with Router(moved(ProcessRig(), "book")) as router:
        error = router.send(shop.BOOK, Order(str(ledger), [deed]), timeout=timeout).error

    assert lines(ledger) == ["hold", RELEASED]
    assert error.details["standing"] == []


def test_a_step_that_the_parent_leaves_for_now_still_stands(ledger):
    class Later:
        @hookimpl
        def intentrouter_before_undo(self):
            return True

    with Router(moved(ProcessRig(), "book"), plugins=[Later()]) as router:
        error = router.send(shop.BOOK, Order(str(ledger), ["refuse"])).error

    assert (lines(ledger), error.may_have_run) == (["hold"], True)


def test_a_failure_above_undoes_a_childs_step_and_not_a_peers(rig, ledger):
    @shop.JAM.handler(name="above", node_priority=1)
    def above(context: AgentContext) -> str:
        context.call(shop.BOOK, Order(str(ledger), []))
        raise RuntimeError

    with Router([above, *moved(rig, "book", "release")]) as router:
        standing = router.send(shop.JAM).error.details.get("standing")

    is_child = isinstance(rig, ProcessRig)
    assert (lines(ledger), standing) == ((["hold", RELEASED], []) if is_child else (["hold"], None))


@pytest.mark.parametrize("deeds", [["refuse"], ["release", "refuse"]])
def test_the_hosts_own_step_at_the_other_end_is_undone_there_once(rig, ledger, deeds):
    agents = moved(rig, "hold", "release")
    with Router(agents if isinstance(rig, ProcessRig) else [shop.book, *agents]) as router:
        assert not router.send(shop.BOOK, Order(str(ledger), deeds)).error.may_have_run

    assert lines(ledger) == ["hold", RELEASED]


def test_in_a_fallback_the_steps_further_down_keep_keys_of_their_own(rig):
    options = {"headers": {"Idempotency-Key": "order-1"}, "strategy": "fallback"}

    with Router(moved(rig, "keys_above")) as router, Router(shop.AGENTS) as near:
        keys = router.call(shop.KEYS, **options)
        assert keys == near.call(shop.KEYS, **options)

    assert len(set(keys)) == 2


def test_a_step_that_an_earlier_agent_has_undone_gets_a_new_key_at_the_other_end(rig, ledger):
    options = {"strategy": "fallback", "target_agent": "first"}
    options |= {"headers": {"Idempotency-Key": "order-1"}}

    @shop.KEYS.handler(name="first", effects="repeatable")
    def first(context: AgentContext) -> ErrorInfo:
        context.call(shop.KEYS_BELOW, 1, undo="forget")
        return context.error("Declined.", code="DECLINED")

    here = [first, agent("forget", name="forgetter")(lambda env: None)]
    agents = moved(rig, "keys_above")
    agents += [] if isinstance(rig, ProcessRig) else [shop.keys_below, shop.own_key]
    with Router([*here, *agents]) as router, Router([*here, *shop.AGENTS]) as near:
        keys = router.call(shop.KEYS, **options)
        assert keys == near.call(shop.KEYS, **options)
        assert keys != near.call(shop.KEYS, **options | {"target_agent": "keys_above"})
