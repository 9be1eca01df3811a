"""Policies take contracts, count no rejection as a fault, and hold up no undo."""

import pytest

from intentrouter import AgentContext, AgentResponse, ErrorInfo, Intent, Router, TokenUsage, Topic
from intentrouter_resilience import CircuitBreaker, RateLimit, Retry, TokenBudget


class SoldOutError(Exception):
    pass


BOOK = Intent[None, None]("book")
HOLD = Intent[int, int]("seat.hold", raises=[SoldOutError])
RELEASE = Intent[int, None]("seat.release", effects="repeatable")
REFUND = Intent[int, None]("seat.refund")
BUSY = ErrorInfo("BUSY", "Not now.", retryable=True)


@HOLD.handler()
def hold(seat: int, context: AgentContext) -> int:
    if seat < 0:
        raise SoldOutError
    context.add_usage(TokenUsage(input_tokens=10))
    return seat


@BOOK.handler()
def book(context: AgentContext) -> ErrorInfo:
    context.call(HOLD, 7, undo=RELEASE)
    return context.error("Declined.", code="DECLINED")


def answering(contract, *errors):
    """An agent that fails with each of those in turn, and the payloads with which it succeeded."""
    pending, done = list(errors), []

    def answer(seat: int) -> AgentResponse:
        if pending:
            return AgentResponse.failure(pending.pop(0))
        done.append(seat)
        return AgentResponse.success()

    serve = contract.subscriber if contract.is_topic else contract.handler
    return serve(name=str(contract).replace("@", "_"))(answer), done


def test_a_policy_for_a_contract_is_for_that_version_alone():
    newer = Intent[int, None]("seat.release@2.0", effects="repeatable")
    agents = [answering(RELEASE, BUSY)[0], answering(newer, BUSY)[0]]

    with Router(agents, plugins=[Retry(RELEASE, delay=0)]) as router:
        assert (router.send(RELEASE, 1).ok, router.send(newer, 1).ok) == (True, False)


def test_a_rate_limit_takes_a_topic():
    freed = Topic[int]("seat.freed")

    with Router([answering(freed)[0]], plugins=[RateLimit(freed, "1/hour")]) as router:
        router.notify(freed, 1)
        assert router.send(freed, 1).error.code == "RATE_LIMITED"


def test_a_rejection_opens_no_circuit_and_is_not_tried_again():
    breaker = CircuitBreaker(HOLD, failures=1)

    with Router([hold], plugins=[breaker, Retry(HOLD, on=SoldOutError)]) as router:
        for _ in range(3):
            response = router.send(HOLD, -1)
            assert (response.error.code, response.retried) == ("REJECTED", ())

    assert set(breaker.states().values()) == {"closed"}


@pytest.mark.parametrize(
    ("policy", "code"),
    [
        (lambda: RateLimit("seat.*", "1/hour"), "RATE_LIMITED"),
        (lambda: TokenBudget("seat.*", "5/hour"), "BUDGET_EXCEEDED"),
    ],
)
def test_a_limit_that_is_used_up_spares_an_undo_and_what_it_emits(policy, code):
    refund, refunded = answering(REFUND)

    @RELEASE.handler()
    def release(seat: int, context: AgentContext) -> None:
        context.call(REFUND, seat)

    with Router([book, hold, release, refund], plugins=[policy()]) as router:
        assert router.send(BOOK).error.details["standing"] == []
        assert router.send(RELEASE, 8).error.code == code

    assert refunded == [7]


def test_an_open_circuit_spares_an_undo():
    release, released = answering(RELEASE, BUSY)

    with Router([book, hold, release], plugins=[CircuitBreaker(RELEASE, failures=1)]) as router:
        router.send(RELEASE, 8)
        router.send(BOOK)
        assert router.send(RELEASE, 8).error.code == "CIRCUIT_OPEN"

    assert released == [7]


def test_an_undo_is_tried_again_while_other_retries_are_held_back():
    release, released = answering(RELEASE, *[BUSY] * 31)

    with Router([book, hold, release], plugins=[Retry(RELEASE, attempts=2, delay=0)]) as router:
        tries = 0
        while tries < 30:
            tries += 1 + len((last := router.send(RELEASE, 8)).retried)
        assert not last.retried
        router.send(BOOK)

    assert released == [7]
