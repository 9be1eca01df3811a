"""A small shop and airline, and a person who talks to it."""

import enum
from dataclasses import dataclass
from datetime import date

from intentrouter import AgentContext, Intent, IntentContext
from intentrouter_chat import MESSAGE, Message


class Cabin(enum.Enum):
    ECONOMY = "economy"
    BUSINESS = "business"


class Shipped(Exception):
    pass


@dataclass
class Change:
    city: str
    day: date


@dataclass
class Order:
    order: int


@dataclass
class Seats:
    cabin: Cabin
    seat_count: int
    insured: bool


CHANGE = Intent[Change, str](
    "flight.change",
    examples=[
        "move my [Lisbon](city) flight to [next Friday](day)",
        "move my [Oslo](city) flight to [March 3rd](day)",
        "change my [Paris](city) flight to [tomorrow](day)",
        "move my [Rome](city) flight",
        "reschedule my flight",
    ],
    prompts={"day": "To which day?"},
    confirm="Move your {city} flight to {day}?",
)
CANCEL = Intent[Order, str](
    "order.cancel",
    description="Cancel an order",
    raises=[Shipped],
    examples=[
        "cancel order [17](order)",
        "cancel my order",
        "please cancel order [2041](order)",
        "stop order [88](order)",
    ],
)
TRACK = Intent[Order, str](
    "order.track",
    effects="none",
    examples=[
        "where is order [17](order)",
        "where is order [512](order) now",
        "track my parcel",
        "track order [9](order)",
    ],
)
HOURS = Intent[None, str](
    "shop.hours", effects="none", examples=["when are you open", "what are your opening hours"]
)
LOGIN = Intent[None, str](
    "account.help", effects="none", examples=["I can't log in", "I forgot my password"]
)
BOOK = Intent[Seats, int]("seats.book", examples=["book seats", "reserve some seats"])


def shop(done):
    """The agents. What they do is appended to `done`."""

    @CHANGE.handler()
    def change(change: Change) -> str:
        done.append(change)
        return "Moved."

    @CANCEL.handler()
    def cancel(order: Order, context: AgentContext) -> str:
        if order.order == 5:
            raise Shipped("Order 5 has left the warehouse.")
        if order.order == 6:
            return context.error("There is no order 6.", code="NO_SUCH_ORDER")
        if order.order == 7:
            raise RuntimeError("password=hunter2")
        done.append(order)
        return f"Cancelled {order.order}."

    @TRACK.handler()
    def track(order: Order) -> str:
        return f"Order {order.order} is on its way."

    @HOURS.handler()
    def hours() -> str:
        return "From nine to five."

    @LOGIN.handler()
    def login() -> str:
        return "Reset it on the sign-in page."

    @BOOK.handler()
    def book(seats: Seats) -> int:
        done.append(seats)
        return 1

    return [change, cancel, track, hours, login, book]


class Person:
    def __init__(self, router, **context):
        self.router = router
        self.context = IntentContext(**{"user_id": "u1", "session_id": "s1", **context})

    def send(self, text, key=None, **options):
        headers = {"Idempotency-Key": key} if key else None
        return self.router.send(
            MESSAGE, Message(text), context=self.context, headers=headers, **options
        )

    def __call__(self, *texts, key=None):
        """The reply to the last."""
        return [self.send(text, key).unwrap() for text in texts][-1]
