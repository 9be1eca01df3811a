"""A conversation's turn against a bare classification, and memory over expired sessions."""

import resource
import tempfile
from dataclasses import dataclass
from datetime import date
from itertools import count
from time import process_time

from rounds import best_of, report

from intentrouter import Intent, IntentContext, Router, agent
from intentrouter_chat import MESSAGE, Conversation, Message
from intentrouter_text import TextReader, TextRouter

SESSIONS = 100_000


@dataclass
class Order:
    order: int


@dataclass
class Change:
    city: str
    day: date


INTENTS = [
    Intent[Order, str](
        "order.track",
        effects="none",
        examples=["where is order [17](order)", "track order [9](order)", "has my parcel left"],
    ),
    Intent[Order, str](
        "order.cancel",
        examples=["cancel order [17](order)", "please stop order [88](order)", "cancel my order"],
    ),
    Intent[Change, str](
        "flight.change",
        examples=[
            "move my [Lisbon](city) flight to [next Friday](day)",
            "change my [Oslo](city) flight to [March 3rd](day)",
            "reschedule my flight",
        ],
    ),
]
# Each message, and the status that it must get.
TALKS = {
    "a request that runs": [("where is order 12", "done")],
    "a request that is confirmed": [("please cancel order 12", "confirming")],
    "a request with a date": [("move my Rome flight to Friday", "confirming")],
    "a dialogue of six": [
        ("I have to reschedule my flight", "asking"),
        ("Rome", "asking"),
        ("where is order 12", "asking"),
        ("next Friday", "confirming"),
        ("no, the 14th", "confirming"),
        ("yes please", "done"),
    ],
    "two requests in one": [("where is order 12 and cancel order 13", "confirming")],
}


def make_router(text_router, conversation):
    agents = [agent(each, name=each.name)(lambda env: "Done.") for each in INTENTS]
    return Router(agents, plugins=[text_router, conversation])


def talking(router, talk, sessions):
    def case():
        context = IntentContext(session_id=str(next(sessions)))
        replies = [router.call(MESSAGE, Message(text), context=context) for text, _ in talk]
        return [each.status for each in replies] == [status for _, status in talk]

    return case


def turns(name, store):
    print(f"{f'A turn, with sessions in {name} (CPU time)':<46}{'ours':>9}{'bare':>9}")
    with make_router(TextRouter(), Conversation(store)) as router:
        router.start()
        reader, sessions = router.find_plugin(TextReader), count()
        for title, talk in TALKS.items():
            cases = {
                "ours": talking(router, talk, sessions),
                "bare": lambda talk=talk: all(reader.classify(text) for text, _ in talk),
            }
            best = best_of(cases, calls=10, rounds=8, clock=process_time)
            ours, bare = (best[each] / len(talk) / 1000 for each in cases)
            report(title, ours, bare, at_most=3, unit="ms")


def memory():
    with make_router(TextRouter(model=None), Conversation(expires=0.5)) as router:
        case, peaks = talking(router, [("cancel my order", "asking")], count()), []
        for number in range(1, SESSIONS + 1):
            if not case():
                raise AssertionError("a wrong answer")
            if number in (SESSIONS // 10, SESSIONS):
                peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    title = f"Peak memory: {SESSIONS:,} sessions, and {SESSIONS // 10:,}"
    report(title, peaks[1], peaks[0], at_most=1.05, unit="MB")


def main():
    memory()  # first, since the model's memory would hide a peak
    turns("memory", None)
    with tempfile.TemporaryDirectory() as folder:
        turns("SQLite", f"{folder}/chat.db")
