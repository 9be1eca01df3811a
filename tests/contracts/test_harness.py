from dataclasses import dataclass
from decimal import Decimal

import pytest

from intentrouter import AgentContext, ErrorCode, ErrorInfo, Intent, IntentError, Topic


@dataclass
class Item:
    sku: str


class Unknown(Exception): ...


PRICE = Intent[Item, Decimal]("item.price", effects="none", raises=[Unknown])
BUY = Intent[object, str]("item.buy", raises=[Unknown])
BOUGHT = Topic[Item]("item.bought")


@BUY.handler()
def buy(item: object, context: AgentContext) -> str:
    price = context.call(PRICE, item)
    context.notify(BOUGHT, item)
    return repr(price)


@pytest.fixture
def harness(agent_harness):
    return agent_harness(buy)


@pytest.mark.parametrize("answer", [Decimal(3), "3", lambda item: Decimal(len(item.sku))])
def test_a_stub_of_a_contract_gets_and_gives_its_types(harness, answer):
    harness.stub(PRICE, answer)
    assert harness.call(BUY, {"sku": "tea"}) == "Decimal('3')"


def test_a_topic_needs_no_stub_and_is_listed(harness):
    harness.stub(PRICE, Decimal(3))
    harness.call(BUY, Item("tea"))
    assert [each.intent for each in harness.emitted] == [PRICE, BOUGHT]
    assert harness.emitted[-1].payload == Item("tea")


def test_an_intent_with_no_stub_fails_the_test(harness):
    with pytest.raises(AssertionError, match="has no stub"):
        harness.call(BUY, Item("tea"))


@pytest.mark.parametrize("answer", [Unknown("tea"), Unknown])
def test_a_stub_raises_what_the_contract_lists(harness, answer):
    harness.stub(PRICE, answer)
    with pytest.raises(Unknown):
        harness.call(BUY, Item("tea"))
    assert harness.send(BUY, Item("tea")).error.code == ErrorCode.REJECTED


@pytest.mark.parametrize("answer", ["much", None, OSError(), OSError])
def test_a_stub_that_breaks_the_contract_is_refused_at_once(harness, answer):
    with pytest.raises(TypeError, match=r"item\.price"):
        harness.stub(PRICE, answer)


@pytest.mark.parametrize(
    ("answer", "item", "code"),
    [
        (lambda item: "much", Item("tea"), ErrorCode.INVALID_RESPONSE),
        (Decimal(3), 7, ErrorCode.VALIDATION_ERROR),
        (ErrorInfo("DOWN", "It is down."), Item("tea"), "DOWN"),
    ],
)
def test_a_stub_fails_as_the_real_agent_would(harness, answer, item, code):
    harness.stub(PRICE, answer)
    with pytest.raises(IntentError) as caught:
        harness.call(BUY, item)
    assert caught.value.response.error.cause.code == code


def test_a_subscribers_exception_is_raised_into_the_test(agent_harness):
    @BOUGHT.subscriber()
    def mail(item: Item) -> None:
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        agent_harness(mail).notify(BOUGHT, Item("tea"))


def test_an_installed_plugin_is_taken_by_its_name(agent_harness):
    assert agent_harness("repobot").router.agents
