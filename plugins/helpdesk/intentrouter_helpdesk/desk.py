"""The desk's agents.

They reach the shop only through follow-ups. A request that is resumed after a wait then finds each
order as it was, and takes the same branch as before.
"""

from datetime import timedelta

from intentrouter import AgentContext, ErrorInfo
from intentrouter_durable import ask
from intentrouter_llm import COMPLETE, Assistant, Prompt

from .contracts import ASK_STAFF, MENU, OFFER, REFUND, STATUS, OrderNumber, Question, Refused
from .shop import FIND, HOLD, PAY, RELEASE

APPROVAL_ABOVE_CENTS = 100_00
PATIENCE = timedelta(days=3)
TOO_LATE = "Sorry, nobody answered in time. Please ask again."
INSTRUCTIONS = (
    "You answer the customers of a shop for tea and coffee ware, briefly. Promise nothing, and say "
    "of an order only what a tool has told you. Pass on to a person what you do not know."
)


@STATUS.handler(emits=[FIND])
def status(number: OrderNumber, context: AgentContext) -> str:
    order = context.call(FIND, number)
    refund = " Its refund waits for approval." if order.hold else ""
    return f"Order {order.number} ({order.item}) is {order.status}.{refund}"


@OFFER.handler(emits=[FIND])
def offer(number: OrderNumber, context: AgentContext) -> str:
    order = context.call(FIND, number)
    order.check_refundable()
    return f"Shall I refund {order.amount}?"


@REFUND.handler(emits=[HOLD, RELEASE, PAY, "human.ask"])
def refund(number: OrderNumber, context: AgentContext) -> str:
    # The hold keeps a second refund out. Its undo runs if this one is refused or taken back.
    order = context.call(HOLD, number, undo=RELEASE)
    if order.cents > APPROVAL_ABOVE_CENTS:
        approved = ask(context, f"Refund {order.amount}?", bool, expires=PATIENCE, default=None)
        if not approved:
            raise Refused(TOO_LATE if approved is None else "Sorry, the refund was declined.")
    context.call(PAY, order)
    return f"I have refunded {order.amount}."


@ASK_STAFF.handler(emits=["human.ask"])
def ask_staff(question: Question, context: AgentContext) -> str:
    return ask(context, f"A customer: {question.text}", str, expires=PATIENCE, default=TOO_LATE)


@MENU.handler()
def menu() -> str:
    return "I can tell you where an order is, refund one, or pass a message on to a person."


@COMPLETE.handler()
def no_model(prompt: Prompt) -> ErrorInfo:
    return ErrorInfo("NO_MODEL", "Add a [[plugins.llm.model]] table to the config.")


def agents(*, has_a_model: bool) -> list[object]:
    # Of these tools it runs only the first. The others change something, so it can only propose.
    assistant = Assistant(
        "desk.answer", instructions=INSTRUCTIONS, tools=[STATUS, REFUND, ASK_STAFF]
    )
    return [status, offer, refund, ask_staff, menu, assistant, *([] if has_a_model else [no_model])]
