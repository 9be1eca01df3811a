import dataclasses
import enum
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Literal, TypedDict
from zoneinfo import ZoneInfo

import attrs
import pydantic
import pytest

from intentrouter import Intent, IntentContext, Router, agent
from intentrouter_text import Classifier, TextReader, TextRouter

NOW = datetime(2026, 3, 18, 23, 30, tzinfo=UTC)  # a Wednesday, and Thursday in Tokyo
FLIGHTS = [
    "move my [Lisbon](city) flight to [next Friday](day)",
    "change the flight to [Rome](city) to [tomorrow](day)",
    "can I fly to [New York](city) on [3 May](day) instead",
    "rebook my [Oslo](city) trip for [the 14th](day)",
    "I need to move my flight",
    "move my flight to [Monday](day)",
    "put me on a [business](cabin) flight to [Paris](city)",
]
ORDERS = [
    "where is order [17](order)",
    "track order [2041](order) please",
    "has parcel [88](order) shipped",
    "where is my order",
    "status of order number [5](order)",
    "is [312](order) on its way",
    "track my parcel",
]


class Cabin(enum.Enum):
    ECONOMY = "economy"
    PREMIUM = "premium_economy"
    BUSINESS = "business"


@attrs.frozen
class Change:
    city: str
    day: date
    cabin: Cabin | None = None


@dataclasses.dataclass
class Order:
    order: int


@attrs.frozen
class Everything:
    day: date
    moment: datetime
    clock: time
    order: int
    price: Decimal
    weight: float
    cabin: Cabin
    size: Literal["S", "M", 2]
    gift: bool
    tags: list[str]
    address: Order | None = None


def echo(intent, examples, effects="none", **fields):
    serve = agent(intent, name=intent, examples=examples, effects=effects, **fields)
    return serve(lambda env: env.payload)


@pytest.fixture(autouse=True)
def fixed_clock(monkeypatch):
    now = "intentrouter_text._arguments.form._now"
    monkeypatch.setattr(now, lambda zone: NOW.astimezone(zone or UTC))


@pytest.fixture(scope="module")
def router(model):
    agents = [
        echo("flight.change", FLIGHTS, input=Change),
        echo("order.track", ORDERS, input=Order),
        echo("everything", ["all of it"], input=Everything),
    ]
    with Router(agents, plugins=[TextRouter(model)]) as router:
        yield router


@pytest.fixture
def form(router):
    return router.find_plugin(TextReader).form


def test_classify_gives_the_arguments_as_they_were_typed(router):
    answer = router.send("text.classify", {"text": "move my Zürich flight to next Monday"})
    assert answer.payload["arguments"] == {"city": "Zürich", "day": "next Monday"}


@pytest.mark.parametrize("city", ["Madrid", "madrid"])
def test_route_fills_the_payload_with_typed_values(router, city):
    response = router.send("text.route", {"text": f"move my {city} flight to Friday"})
    assert response.payload == Change(city, date(2026, 3, 20))


def test_a_value_in_the_payload_beats_one_in_the_text(router):
    assert router.send("text.route", {"text": "where is order 9", "order": 4}).payload == Order(4)


def test_a_payload_that_is_an_instance_is_filled_too(router):
    said = attrs.make_class("Said", ["text"])("where is order 9")
    assert router.send("text.route", said).payload == Order(9)


def test_dates_are_in_the_baggages_time_zone(router):
    def send(timezone):
        context = IntentContext(baggage={"timezone": timezone})
        said = {"text": "move my Rome flight to tomorrow"}
        return router.send("text.route", said, context=context)

    assert [send(zone).payload.day.day for zone in ("UTC", "Asia/Tokyo")] == [19, 20]
    for unknown in ("Mars/Olympus", "../x", "", 2):
        assert "is no time zone" in send(unknown).error.message


def test_a_proposal_holds_the_values_and_can_be_sent_as_it_is(text_router):
    router = text_router(echo("order.track", ORDERS, "once", input=Order, forbid_extra=True))
    details = router.send("text.route", {"text": "where is order 9"}).error.details
    assert details["payload"] == {"order": 9}
    assert router.send(details["intent"], details["payload"]).payload == Order(9)


def test_an_intent_with_no_type_gets_its_arguments_as_text(text_router):
    said = {"text": "where is order 9"}
    response = text_router(echo("order.track", ORDERS)).send("text.route", said)
    assert response.payload == {**said, "order": "9"}


@pytest.mark.parametrize(
    ("text", "order"),
    [
        ("where is order 41", 41),
        ("where is order #41?", 41),
        ("track order no. 41", 41),
        ("has parcel 7 shipped", 7),
        ("where is order seventeen", 17),
        ("where are the 2 mugs", None),
        ("where is order 15,000", None),
        ("where is order 18 not 17", None),
        ("where is order 17 or 18", None),
        ("where is order A17", None),
        ("where is order 17b", None),
        ("where is order 17-3", None),
        ("where is order 1.5", None),
        ("where is my order from 3 May", None),
        ("where is order " + "9" * 900, None),
    ],
)
def test_a_number_counts_only_when_it_is_sure(form, text, order):
    assert form("order.track").fill(text).get("order") == order


@pytest.mark.parametrize(
    ("text", "day"),
    [
        ("move my flight to a month from today", "today"),
        ("move my flight to the day before Friday", "Friday"),
        ("move my Friday flight to Monday", "Friday"),
        ("move my flight to Friday next week", "Friday"),
        ("move my flight but not to Friday", "Friday"),
    ],
)
def test_part_of_a_date_or_one_of_two_is_missing(form, text, day):
    assert form("flight.change").fill(text, {"day": day}) == {}


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("day", "Friday", date(2026, 3, 20)),
        ("day", "on Friday, please.", date(2026, 3, 20)),
        ("day", "this Wednesday", date(2026, 3, 18)),
        ("day", "March 18", date(2026, 3, 18)),
        ("day", "the 14th", date(2026, 4, 14)),
        ("day", "the twentieth", date(2026, 3, 20)),
        ("day", "Friday the 27th", date(2026, 3, 27)),
        ("day", "May third", date(2026, 5, 3)),
        ("day", "2026-04-03", date(2026, 4, 3)),
        ("day", "13/04/2026", date(2026, 4, 13)),
        ("day", "in two weeks", date(2026, 4, 1)),
        ("day", "a week from today", date(2026, 3, 25)),
        ("day", "the day after tomorrow", date(2026, 3, 20)),
        ("day", "tonight at 8", date(2026, 3, 18)),
        ("day", "Friday at 8", date(2026, 3, 20)),
        *(("day", text, None) for text in ("14", "May", "03/04", "3.4.2026", "next week", "we")),
        *(("day", text, None) for text in ("8pm", "Friday the 26th", "Feb 30", "not Friday", "")),
        *(("day", text, None) for text in ("Friday or Monday", "3 days", "2026", "the 32nd")),
        *(("day", text, None) for text in ("a day later", "after Friday", "tomorrow week")),
        *(("day", text, None) for text in ("5 on the 14th", "3 March 12", "Fri 26 March")),
        *(("day", text, None) for text in ("one second", "the second one")),
        ("day", "Fri 27 Mar", date(2026, 3, 27)),
        ("day", "Friday, March 27th, 2026", date(2026, 3, 27)),
        ("day", "the 5th of next month", date(2026, 4, 5)),
        ("moment", "tonight at 8", datetime(2026, 3, 18, 20, tzinfo=UTC)),
        ("moment", "Friday at 3:30 p.m.", datetime(2026, 3, 20, 15, 30, tzinfo=UTC)),
        ("moment", "in 2 hours", datetime(2026, 3, 19, 1, 30, tzinfo=UTC)),
        *(("moment", text, None) for text in ("Friday", "Friday at 8", "3pm", "Friday 3pm EST")),
        ("clock", "eight pm", time(20)),
        ("clock", "noon", time(12)),
        ("clock", "07:30", time(7, 30)),
        *(("clock", text, None) for text in ("7:30", "at 8", "25:00", "Friday")),
        ("order", "17", 17),
        ("order", "it's order #17.", 17),
        ("order", "twenty-one", 21),
        ("order", "15,000", 15000),
        *(("order", text, None) for text in ("the 2 mugs", "18 not 17", "1.5", "not 17", "17th")),
        ("order", "no one", None),
        ("price", "$19.99", Decimal("19.99")),
        ("weight", "-2.5", -2.5),
        ("cabin", "Business please", "business"),
        ("cabin", "premium economy would do", "premium_economy"),
        *(("cabin", text, None) for text in ("not business", "economy or business", "first")),
        ("size", "m", "M"),
        ("size", "two", 2),
        ("size", "that's it", None),
        ("gift", "No", False),
        ("tags", "red", ["red"]),
        ("address", "17", None),
    ],
)
def test_a_bare_answer_is_read_by_its_fields_type_or_not_at_all(form, name, text, value):
    found = form("everything").answer(name, text, timezone="UTC")
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("said", "tagged", "day"),
    [
        ("a week from today", {"day": "today"}, date(2026, 3, 25)),
        ("the day after tomorrow", {"day": "tomorrow"}, date(2026, 3, 20)),
        ("Friday the 27th", {"day": "Friday"}, date(2026, 3, 27)),
        ("the 14th", {}, date(2026, 4, 14)),
        ("April 3rd", {"city": "April"}, date(2026, 4, 3)),
    ],
)
def test_a_date_is_read_whole_whatever_the_tagger_took_of_it(form, said, tagged, day):
    assert form("flight.change").fill(f"move my flight to {said}", tagged) == {"day": day}


@pytest.mark.parametrize(
    ("text", "city", "is_kept"),
    [
        ("move my New York flight", "New", False),
        ("move my New York flight", "York", False),
        ("move my Clermont-Ferrand flight", "Ferrand", False),
        ("move my flight to 03/04", "04", False),
        ("move my New York flight", "New York", True),
        ("Move Rome. I am late", "Rome", True),
        ("to Rome I said", "Rome", True),
    ],
)
def test_part_of_a_name_is_missing(form, text, city, is_kept):
    assert form("flight.change").fill(text, {"city": city}) == ({"city": city} if is_kept else {})


@pytest.mark.parametrize("old", [date(2026, 6, 3), "2026-06-03"])
def test_a_bare_ordinal_keeps_the_month_that_it_corrects(form, old):
    answer = form("flight.change").answer
    assert answer("day", "the 14th", previous={"day": old}) == date(2026, 6, 14)
    assert answer("day", "the 31st", previous={"day": old}) is None


@pytest.mark.parametrize(
    ("old", "new"), [(date(2026, 3, 30), date(2026, 4, 2)), (date(2026, 3, 9), date(2026, 3, 2))]
)
def test_a_bare_ordinal_moves_no_coming_day_into_the_past(form, old, new):
    assert form("flight.change").answer("day", "the 2nd", previous={"day": old}) == new


def test_a_correction_keeps_the_other_half_of_a_day_and_time(form):
    def corrected(text):
        old = {"moment": "2026-03-20T06:00:00+00:00"}
        return form("everything").answer("moment", text, previous=old, timezone="Asia/Tokyo")

    tokyo = ZoneInfo("Asia/Tokyo")
    assert corrected("5pm") == datetime(2026, 3, 20, 17, tzinfo=tokyo)
    assert corrected("Monday") == datetime(2026, 3, 23, 15, tzinfo=tokyo)
    assert corrected("Monday at 8") is None


def test_a_form_lists_its_fields_and_those_that_are_missing(form):
    change = form("flight.change")
    assert [each.kind for each in change.fields.values()] == ["text", "date", "choice"]
    assert change.fields["cabin"].choices == ("economy", "premium_economy", "business")
    assert change.missing({"city": "Rome"}) == ["day"]
    assert change.answer("city", "to Porto, please") == "Porto"
    with pytest.raises(ValueError, match="Did you mean 'city'"):
        change.answer("cty", "Porto")


class Model(pydantic.BaseModel):
    at: pydantic.AwareDatetime = pydantic.Field(alias="when", description="Of departure")
    cabin: Cabin
    seats: pydantic.PositiveInt | None = None


class Keys(TypedDict):
    when: datetime
    cabin: Cabin
    seats: int


@pytest.mark.parametrize("input_type", [Model, Keys, Keys | None])
def test_fields_are_found_in_any_kind_of_record(text_router, input_type):
    reader = text_router(echo("a", ["hello"], input=input_type)).find_plugin(TextReader)
    kinds = {name: field.kind for name, field in reader.form("a").fields.items()}
    assert kinds == {"when": "datetime", "cabin": "choice", "seats": "integer"}


def test_a_contract_gives_its_examples_and_its_type(text_router):
    track = Intent[Order, int]("order.track", effects="none", examples=ORDERS)

    @track.handler()
    def serve(payload: Order):
        return payload.order

    router = text_router(serve)
    assert router.send("text.route", {"text": "where is order twelve"}).payload == 12
    assert router.find_plugin(TextReader).form(track).missing({}) == ["order"]


def test_dates_and_numbers_are_read_in_the_routers_language(text_router):
    router = text_router(echo("a", ["hallo"], input=Everything), language="de")
    answer = router.find_plugin(TextReader).form("a").answer
    days = [answer("day", text) for text in ("Freitag", "am 14.", "3. Mai", "Mai")]
    assert days == [date(2026, 3, 20), date(2026, 4, 14), date(2026, 5, 3), None]
    assert [answer("weight", text) for text in ("siebzehn", "2,5", "1.500")] == [17, 2.5, None]
    with pytest.raises(ValueError, match="language must be a code"):
        TextRouter(language="German")


def test_marks_work_in_a_script_without_spaces():
    examples = ["订去[北京](city)的机票", "我想飞[上海](city)", "订去[广州](city)的机票吧"]
    result = Classifier({"book": examples}, None).classify("订去成都的机票")
    assert result.arguments == {"city": "成都"}


def test_marks_change_no_intents_score():
    marked = Classifier({"a": ["fly to [Rome](city)"], "b": ["go home"]}, None)
    plain = Classifier({"a": ["fly to Rome"], "b": ["go home"]}, None)
    assert marked.classify("fly home").candidates == plain.classify("fly home").candidates


@pytest.mark.parametrize("text", ["", "\ud800", "\0", "\u200b", "to " * 5000, "x" * 5000, "🙂"])
def test_odd_texts_give_no_order_number(form, text):
    assert form("order.track").fill(text) == {}
    assert form("order.track").answer("order", text) is None


def test_check_finds_a_mark_that_names_no_field(text_router):
    examples = ["for [17](ordr)", "to [home](address)", "on [Friday](day)"]
    problems = text_router(echo("a", examples, input=Everything)).check()
    assert [each.message for each in problems] == [
        "An example of 'a' marks a value as 'address', whose type cannot be read from a text. "
        "Take the mark out.",
        "An example of 'a' marks a value as 'ordr', which is no field of its input. "
        "Did you mean 'order'?",
    ]
