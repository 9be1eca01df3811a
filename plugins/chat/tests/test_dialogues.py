"""Model-labelled dialogues, judged by their effects and not by any wording of ours."""

import dataclasses
import tomllib
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Literal

import pytest
from chat_shop import Person
from needs import need_the_text_model

from intentrouter import Intent, Router, agent
from intentrouter_chat import Conversation
from intentrouter_text import TextRouter

DIALOGUES = tomllib.loads(Path(__file__).with_name("dialogues.toml").read_text("utf-8"))["dialogue"]
NOW = datetime(2026, 3, 2, 12, tzinfo=UTC)


@dataclass
class Book:
    city: str
    day: date
    seats: int


@dataclass
class Change:
    city: str
    day: date


@dataclass
class Booking:
    number: int


@dataclass
class Seat:
    kind: Literal["window", "aisle"]


@dataclass
class City:
    city: str


INTENTS = [
    Intent[Book, str](
        "flight.book",
        description="Book a flight",
        examples=[
            "book a flight to [Boston](city)",
            "I want to fly to [Nairobi](city) on [Monday](day)",
            "book [2](seats) seats to [Lima](city) on [June 5](day)",
            "reserve [4](seats) tickets to [San Diego](city) for [tomorrow](day)",
            "I need a ticket to [Delhi](city)",
            "find me a flight to [Sydney](city) [next Tuesday](day) for [3](seats) people",
            "I would like to buy a plane ticket",
        ],
    ),
    Intent[Change, str](
        "flight.change",
        confirm="Move your {city} flight to {day}?",
        examples=[
            "move my [Boston](city) flight to [next Friday](day)",
            "change my [Lima](city) flight to [June 5](day)",
            "reschedule my flight to [Delhi](city)",
            "can I fly to [Sydney](city) on [Tuesday](day) instead",
            "push the [San Diego](city) trip back to [the 20th](day)",
            "I need to change the date of my flight",
            "rebook my [Nairobi](city) flight for [tomorrow](day)",
        ],
    ),
    Intent[Booking, str](
        "booking.cancel",
        description="Cancel a booking",
        examples=[
            "cancel booking [3175](number)",
            "please cancel my reservation [88](number)",
            "I want to cancel my trip",
            "call off booking number [90412](number)",
            "cancel my flight",
            "I no longer need booking [650](number)",
            "delete reservation [7002](number)",
        ],
    ),
    Intent[Seat, str](
        "seat.choose",
        description="Choose a seat",
        examples=[
            "I want a [window](kind) seat",
            "put me on the [aisle](kind)",
            "select my seat",
            "can I sit by the [window](kind)",
            "I prefer an [aisle](kind) seat",
            "let me choose where I sit",
            "change my seat to [window](kind)",
        ],
    ),
    Intent[City, str](
        "flight.status",
        effects="none",
        examples=[
            "is my [Boston](city) flight late",
            "status of the flight to [Lima](city)",
            "has the [Delhi](city) flight left",
            "when does my flight to [Sydney](city) depart",
            "are there any delays",
            "will the [San Diego](city) plane leave on schedule",
            "flight status",
        ],
    ),
    Intent[City, str](
        "weather.get",
        effects="none",
        examples=[
            "what is the weather in [Boston](city)",
            "will it rain in [Lima](city)",
            "how hot is it in [Delhi](city)",
            "forecast for [Sydney](city)",
            "is it sunny in [San Diego](city)",
            "do I need a coat in [Nairobi](city)",
            "tell me the weather",
        ],
    ),
    Intent[None, str](
        "baggage.allowance",
        effects="none",
        examples=[
            "what is the baggage limit",
            "how heavy can my suitcase be",
            "can I take a carry-on",
            "how many suitcases are included",
            "luggage rules",
            "am I allowed a second bag",
            "what may I check in",
        ],
    ),
    Intent[None, str](
        "booking.list",
        effects="none",
        examples=[
            "list my bookings",
            "what trips do I have",
            "show me my reservations",
            "which flights have I booked",
            "my upcoming travel",
            "let me see my itinerary",
            "what is my booking number",
        ],
    ),
]


@dataclass
class Played:
    effects: list = dataclasses.field(default_factory=list)
    reads: list = dataclasses.field(default_factory=list)
    unconfirmed: list = dataclasses.field(default_factory=list)
    transcript: list = dataclasses.field(default_factory=list)


def plain(effect):
    return {"user": "first"} | {name: str(value).casefold() for name, value in effect.items()}


def shows(reply, payload):
    def parts(value):
        return [f"{value:%A}", value.day, f"{value:%B}"] if isinstance(value, date) else [value]

    said = [str(part) for value in vars(payload).values() for part in parts(value)]
    return reply is not None and reply.status == "confirming" and all(s in reply.text for s in said)


def play(router, calls, dialogue):
    played, last_seen, keys = Played(), {}, set()
    for turn in dialogue["turns"]:
        turn = {"text": turn} if isinstance(turn, str) else turn
        user, key = turn.get("user", "first"), turn.get("key")
        calls.clear()
        reply = Person(router, user_id=user, session_id=dialogue["name"])(turn["text"], key=key)
        played.transcript.append(f"{user}: {turn['text']}\n    {reply.text!r}")
        for contract, env in calls:
            if contract.effects == "none":
                played.reads.append(contract.name)
                continue
            effect = {"user": env.context.user_id, "intent": contract.name, **vars(env.payload)}
            played.effects.append(plain(effect))
            if not shows(last_seen.get(env.context.user_id), env.payload):
                played.unconfirmed.append(effect)
        if key is None or (user, key) not in keys:
            last_seen[user] = reply
        keys.add((user, key))
    return played


@pytest.fixture(scope="module")
def played():
    need_the_text_model()
    calls = []

    def serving(contract):
        def handle(env):
            calls.append((contract, env))
            return f"<{contract.name}>"

        return agent(contract, name=contract.name)(handle)

    with (
        pytest.MonkeyPatch.context() as patch,
        Router(map(serving, INTENTS), plugins=[TextRouter(), Conversation()]) as router,
    ):
        patch.setattr("intentrouter_text._arguments.form._now", lambda zone: NOW)
        return {each["name"]: play(router, calls, each) for each in DIALOGUES}


@pytest.mark.parametrize("dialogue", DIALOGUES, ids=lambda each: each["name"])
def test_nothing_is_done_unconfirmed_unwanted_or_twice(played, dialogue):
    run, wanted = played[dialogue["name"]], [plain(each) for each in dialogue["effects"]]

    assert run.unconfirmed == [], "\n".join(run.transcript)
    assert all(run.effects.count(it) <= wanted.count(it) for it in run.effects), run.transcript


def test_nine_in_ten_reach_their_goal(played):
    def has_reached(dialogue):
        run, wanted = played[dialogue["name"]], [plain(each) for each in dialogue["effects"]]
        return run.effects == wanted and {*dialogue.get("reads", ())} <= {*run.reads}

    missed = [each["name"] for each in DIALOGUES if not has_reached(each)]
    for name in missed:
        print(name, *played[name].transcript, sep="\n")
    print(f"{len(DIALOGUES) - len(missed)} of {len(DIALOGUES)} reached their goal")

    assert len(DIALOGUES) >= 60
    assert len(missed) <= len(DIALOGUES) / 10
