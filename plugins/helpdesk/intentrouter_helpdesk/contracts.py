"""What a customer can ask for, and how the conversation words it."""

from dataclasses import dataclass

from intentrouter import Intent


@dataclass
class OrderNumber:
    order: int


@dataclass
class Question:
    text: str  # a field of this name gets the customer's whole sentence


class Refused(Exception):
    """Its text is shown to the customer."""


STATUS = Intent[OrderNumber, str](
    "order.status",
    effects="none",
    raises=[Refused],
    description="Say where an order is, and whether it has been refunded",
    examples=["where is my order", "what is the status of order [12](order)"],
    prompts={"order": "What is the order's number?"},
)
OFFER = Intent[OrderNumber, str]("refund.offer", effects="none", raises=[Refused])
REFUND = Intent[OrderNumber, str](
    "order.refund",
    effects="repeatable",  # it only emits, and the shop's steps run once
    raises=[Refused],
    description="Refund a whole order",
    examples=["I want my money back", "refund order [12](order)"],
    prompts={"order": "What is the number of the order to refund?"},
    confirm=OFFER,
)
ASK_STAFF = Intent[Question, str](
    "staff.ask",
    effects="repeatable",
    description="Pass a message on to a person",
    examples=["I want to talk to a person"],
    confirm='Shall I pass "{text}" on to a person?',
)
MENU = Intent[None, str]("desk.menu", effects="none", examples=["what can you do"])
