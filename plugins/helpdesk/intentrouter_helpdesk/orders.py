"""Order status and refunds.

These agents reach the shop only through follow-ups. A request that is resumed then finds each
order as it was, and takes the same branch as before.
"""

from intentrouter import AgentContext, IntentEnvelope, agent

from .messages import Pending, Reply
from .shop import Order, OrderNumber
from .staff import ask_staff

APPROVAL_ABOVE_CENTS = 100_00

_UNKNOWN = "I cannot find order {} among yours."
_REFUNDED = "Order {} has already been refunded."


@agent(
    "order.status",
    input=OrderNumber,
    emits=["shop.find"],
    effects="none",
    examples=[
        "where is my order",
        "where's my parcel",
        "has my order shipped yet",
        "when will my package arrive",
        "track my delivery",
        "what is the status of order 12",
        "my parcel has not arrived",
    ],
)
def tracker(env: IntentEnvelope[OrderNumber], context: AgentContext) -> Reply:
    """Says where an order is."""
    if (order := _find(context, env.payload)) is None:
        return Reply(
            text=_UNKNOWN.format(env.payload.order), pending=Pending(intent="order.status")
        )
    return Reply(text=f"Order {order.number} ({order.item}) is {order.status}.")


@agent(
    "order.refund",
    input=OrderNumber,
    emits=["shop.find"],
    effects="none",
    examples=[
        "I want my money back",
        "refund order 12",
        "can I get a refund",
        "please refund my purchase",
        "it is broken and I want to return it",
        "reimburse me",
    ],
)
def refund_offer(env: IntentEnvelope[OrderNumber], context: AgentContext) -> Reply:
    """Only asks, since "don't refund order 17" is matched to this intent too."""
    if (order := _find(context, env.payload)) is None:
        return Reply(
            text=_UNKNOWN.format(env.payload.order), pending=Pending(intent="order.refund")
        )
    if order.status == "refunded":
        return Reply(text=_REFUNDED.format(order.number))
    asked = Pending(intent="order.refund", order=order.number)
    return Reply(text=f"Shall I refund {_amount(order)}? Say yes or no.", pending=asked)


@agent(
    "refund.confirmed",
    input=OrderNumber,
    emits=["shop.find", "shop.refund", "human.ask"],
    effects="repeatable",
)
def refunder(env: IntentEnvelope[OrderNumber], context: AgentContext) -> Reply:
    """Pays, once a person has approved a large sum. It has no examples, so no text can reach it."""
    if (order := _find(context, env.payload)) is None:
        return Reply(text=_UNKNOWN.format(env.payload.order))
    if order.status == "refunded":
        return Reply(text=_REFUNDED.format(order.number))
    if order.cents > APPROVAL_ABOVE_CENTS:
        question = f"Refund {_amount(order)}? Answer true or false."
        if not ask_staff(context, question, bool, told="A person has to approve this refund."):
            return Reply(text=f"Sorry, the refund of order {order.number} was declined.")
    if not context.emit_intent("shop.refund", env.payload).unwrap():
        return Reply(text=_REFUNDED.format(order.number))
    return Reply(text=f"I have refunded {_amount(order)}.")


def _find(context: AgentContext, number: OrderNumber) -> Order | None:
    order: Order | None = context.emit_intent("shop.find", number).unwrap()
    return order


def _amount(order: Order) -> str:
    return f"{order.cents / 100:.2f} for order {order.number} ({order.item})"
