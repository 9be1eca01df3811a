"""From a sentence to a complete request."""

from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal

import attrs
import pytest
from chat_shop import Cabin, Change, Order, Person, Seats

from intentrouter import Intent, agent
from intentrouter_chat import Reply


def test_an_intent_that_changes_nothing_runs_at_once(say):
    assert say("where is order 12") == Reply("Order 12 is on its way.", "done")
    assert say("when are you open") == Reply("From nine to five.", "done")


def test_what_is_missing_is_asked_for_one_thing_at_a_time(say, done):
    assert say("reschedule my flight") == Reply("What is the city?", "asking")
    assert say("Porto") == Reply("To which day?", "asking")
    assert say("2031-03-14") == Reply(
        "Move your Porto flight to Friday 14 March 2031?", "confirming"
    )
    assert done == []
    assert say("yes") == Reply("Moved.", "done")
    assert done == [Change("Porto", date(2031, 3, 14))]


def test_without_prompts_or_confirm_the_fields_and_the_description_give_the_words(say, done):
    assert say("book seats").text == "Which cabin: economy, business?"
    assert say("business please").text == "What is the seat count?"
    assert say("two").text == "Insured: yes or no?"
    assert say("no").text == "Seats book? (cabin: business, seat count: 2, insured: no)"
    say("yes")

    assert done == [Seats(Cabin.BUSINESS, 2, False)]
    assert say("cancel order 12").text == "Cancel an order? (order: 12)"


def test_two_words_answer_before_the_classifier_sees_them(say):
    assert (
        "your opening hours flight" in say("reschedule my flight", "opening hours", "Friday").text
    )


@pytest.mark.parametrize("text", ["not sure", "don't know", "yes", "thanks", "not Porto"])
def test_a_negation_or_a_stock_phrase_is_no_value(say, text):
    assert say("reschedule my flight", text).text.endswith("What is the city?")


@pytest.mark.parametrize(
    "text", ["12", "#12", "order 12", "twelve", "it's 12", "um, I think the order number is 12"]
)
def test_a_number_is_found_in_an_answer(say, text):
    assert say("cancel my order", text).text == "Cancel an order? (order: 12)"


@pytest.mark.parametrize("text", ["12 or 13", "I bought it 3 days ago", "not 12", "blue"])
def test_a_doubtful_answer_is_asked_for_again(say, text):
    assert say("cancel my order", text).text.endswith("What is the order?")


def test_a_name_of_three_words_is_an_answer_too(say):
    assert (
        "Rio de Janeiro flight" in say("reschedule my flight", "to Rio de Janeiro", "Friday").text
    )


def test_one_answer_may_hold_two_values(say):
    assert "Porto flight to Saturday" in say("reschedule my flight", "Porto on Saturday").text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No, the 14th", Change("Oslo", date(2031, 3, 14))),
        ("the 14th", Change("Oslo", date(2031, 3, 14))),
        ("yes but make it the 14th", Change("Oslo", date(2031, 3, 14))),
        ("no, Porto", Change("Porto", date(2031, 3, 3))),
        ("sorry, Porto not Oslo", Change("Porto", date(2031, 3, 3))),
        ("no the city is New York", Change("New York", date(2031, 3, 3))),
    ],
)
def test_a_correction_keeps_the_rest_and_is_confirmed_anew(say, done, text, expected):
    say("move my Oslo flight", "2031-03-03")

    assert say(text).status == "confirming"
    assert done == []
    say("yes")
    assert done == [expected]


@pytest.mark.parametrize("text", ["wrong day", "no, not March 3rd 2031", "change the day"])
def test_a_value_that_is_called_wrong_is_asked_for(say, text):
    assert say("move my Oslo flight", "2031-03-03", text).text == "To which day?"


@pytest.mark.parametrize("opening", ["cancel my order", "cancel order 12"])
@pytest.mark.parametrize("text", ["never mind", "oh, forget it", "no thanks", "stop", "no, later"])
def test_never_mind_drops_the_request(say, done, opening, text):
    assert say(opening, text).status == "dropped"
    say("yes", "yes")
    assert done == []


def test_after_a_leading_no_the_rest_may_be_a_new_request(say, done):
    assert say("cancel order 12", "no, where is order 12").text.endswith("on its way.")
    assert say("yes").status == "idle"
    assert done == []


def test_a_question_comes_back_after_an_aside(say):
    assert say("move my Oslo flight", "what are your opening hours").text == (
        "From nine to five.\nTo which day?"
    )


def test_two_requests_in_one_sentence_are_taken_in_turn(say, done):
    assert say("cancel order 12 and move my Oslo flight").text == "Cancel an order? (order: 12)"
    assert say("yes").text == "Cancelled 12.\nTo which day?"
    say("tomorrow", "yes")

    assert done == [Order(12), Change("Oslo", date.today() + timedelta(1))]


@pytest.mark.parametrize("opening", ["reschedule my flight", "move my Rome flight to Friday"])
@pytest.mark.parametrize(
    "text",
    [
        *("cancel it", "Please cancel this.", "no, cancel it", "never mind, just cancel it"),
        *("ok cancel it", "can you cancel it?", "I want to cancel", "cancel the request"),
        *("scrap that one", "call it off", "undo it", "cancel the change"),
    ],
)
def test_cancel_it_drops_the_open_request_and_starts_no_other(say, opening, text):
    assert say(opening, text) == Reply("All right, I will not do that.", "dropped")
    assert say("yes").status == "idle"


@pytest.mark.parametrize("text", ["cancel my order", "cancel order 12", "cancel it instead"])
def test_a_cancellation_that_says_more_is_a_request(say, text):
    assert "order?" in say("move my Rome flight to Friday", text).text


@pytest.mark.parametrize("text", ["cancel it", "yes, cancel it", "please cancel this"])
def test_cancel_it_neither_confirms_nor_drops_a_cancellation(say, done, text):
    assert say("cancel order 12", text).text.startswith("Please answer yes or no")
    assert done == []
    assert say("yes").text == "Cancelled 12."


def test_nor_one_whose_question_alone_calls_it_a_cancellation(start):
    end = Intent[None, str]("plan.end", examples=["end my plan"], confirm="Cancel your plan?")
    say = start(end.handler()(lambda: "Ended."), alone=True)

    assert say("end my plan", "yes, cancel it").text.startswith("Please answer yes or no")
    assert say("yes").text == "Ended."


@dataclass
class Card:
    address: str


@pytest.mark.parametrize("texts", [["no longer want it"], ["12 Bus Stop Lane", "cancel it"]])
def test_any_other_text_field_leaves_those_words_their_meaning(start, texts):
    contract = Intent[Card, str]("card.send", examples=["send a card"], confirm="To {address}?")
    say = start(agent(contract, name="cards")(lambda env: "Sent."), alone=True)

    assert say("send a card", *texts).status == "dropped"


@dataclass
class Return:
    fate: Literal["repair", "scrap"]
    reason: str


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        (["scrap", "too loud"], "Do it? (fate: scrap, reason: too loud)"),
        (["scrap it", "no longer need it"], "Do it? (fate: scrap, reason: no longer need it)"),
        (["cancel it"], "All right, I will not do that."),
        (["repair", "cancel it"], "All right, I will not do that."),
    ],
)
def test_words_that_call_a_request_off_are_first_tried_as_the_answer(start, answers, expected):
    contract = Intent[Return, str]("device.return", examples=["return it"], confirm="Do it?")
    say = start(agent(contract, name="returns")(lambda env: "Done."), alone=True)

    assert say("return it", *answers).text == expected


def test_a_no_drops_only_the_first_of_two(say, done):
    say("cancel order 12 and cancel order 13", "no", "yes")

    assert done == [Order(13)]


@pytest.mark.parametrize(
    "text", ["cancel order 12 and track", "cancel order 12 and have a lovely day"]
)
def test_a_part_of_one_word_or_of_no_intent_is_no_second_request(say, text):
    assert say(text, "yes") == Reply("Cancelled 12.", "done")


def test_it_means_the_value_that_was_just_used(say):
    assert say("where is order 12", "cancel that order").text == "Cancel an order? (order: 12)"


@pytest.mark.parametrize("text", ["don't cancel my order", "I do not want to cancel order 12"])
def test_a_negated_request_gets_a_question_and_no_yes_runs_it(say, done, text):
    assert say(text).status == "asking"
    say("yes", "yes")
    assert done == []


def test_after_a_negation_beside_the_request_a_yes_only_leads_to_the_confirmation(say, done):
    assert say("cancel order 12, it never came").status == "asking"
    assert say("yes").status == "confirming"
    assert done == []


def test_a_negation_that_an_example_shares_is_no_doubt(say):
    assert say("I can't log in today").text == "Reset it on the sign-in page."


def test_greetings_and_thanks_are_answered(say):
    assert say("Hi there!") == Reply("Hello! What can I do for you?", "idle")
    assert say("ok thanks") == Reply("You're welcome.", "idle")


def test_an_intent_of_the_hosts_for_greetings_comes_first(start):
    greet = agent("greet", name="greet", effects="none", examples=["hello"])(lambda env: "Ahoy.")

    assert start(greet)("hello").text == "Ahoy."


def test_what_matches_nothing_says_so(say):
    assert say("zebras juggle quickly").status == "unmatched"


def test_a_message_too_long_to_read_is_refused_whole(say):
    assert say("cancel order 12" + " " * 1000 + "is what I don't want").status == "unmatched"


def test_a_value_that_the_type_refuses_is_asked_for_before_any_confirmation(start):
    @attrs.frozen
    class Mugs:
        count: int = attrs.field(validator=attrs.validators.lt(10))

    buy = agent(Intent[Mugs, str]("mugs.buy", examples=["buy mugs"]), name="buy")(lambda env: "")
    say = start(buy)

    assert say("buy mugs", "50").text == "That count will not do.\nWhat is the count?"
    assert say("5").status == "confirming"


def test_a_field_named_text_gets_the_sentence_unless_it_has_a_prompt(start):
    @dataclass
    class Note:
        text: str

    def serve(name, **more):
        intent = Intent[Note, str](name, effects="none", examples=[f"{name} this down"], **more)
        return agent(intent, name=name)(lambda env: env.payload.text)

    say = start(serve("jot"), serve("scribble", prompts={"text": "What?"}))

    assert say("jot this down now").text == "jot this down now"
    assert say("scribble this down", "milk, eggs and a loaf").text == "milk, eggs and a loaf"


def test_a_day_is_that_of_the_baggages_time_zone(say):
    east = Person(say.router, session_id="e", baggage={"timezone": "Pacific/Kiritimati"})
    west = Person(say.router, session_id="w", baggage={"timezone": "Pacific/Pago_Pago"})

    assert east("move my Oslo flight", "tomorrow") != west("move my Oslo flight", "tomorrow")


@pytest.mark.parametrize(
    "text",
    ["did you cancel order 12?", "how do I cancel order 12", "cancel order 12 if it is late"],
)
def test_an_ok_after_a_question_about_an_action_does_not_act(say, done, text):
    assert say(text, "ok").status == "confirming"
    assert done == []


@pytest.mark.parametrize("typed", ["firday", "Fridya", "on fridday please"])
def test_a_slip_in_a_day_is_read_through(say, typed):
    assert "to Friday" in say("move my Oslo flight", typed).text


def test_a_slip_in_a_choice_is_read_through(say):
    assert "cabin: business" in say("book seats", "buisness", "2", "yes").text


def test_the_one_is_no_day(say):
    assert say("reschedule my flight", "the one to Porto").text == "To which day?"


@pytest.mark.parametrize(
    ("typed", "city"),
    [("los angeles", "los angeles"), ("hong kong please", "hong kong"), ("oslo again", "oslo")],
)
def test_a_name_without_capitals_is_taken_whole(start, typed, city):
    examples = ["weather in [Paris](city)", "the weather in [Rome](city)", "rain in [Bern](city)"]
    weather = agent("weather", name="weather", effects="none", examples=examples)

    assert start(weather(lambda env: env.payload["city"]))(f"weather in {typed}").text == city


@pytest.mark.parametrize("text", ["yse", "Yse", "next week", "no, too expensive", "hmm Maybe"])
def test_a_stray_word_does_not_replace_a_name(say, done, text):
    say("move my Oslo flight", "2031-03-03", text, "yes", "yes")

    assert done in ([], [Change("Oslo", date(2031, 3, 3))])


def test_one_correction_may_hold_two_values(say):
    reply = say("move my Oslo flight", "2031-03-03", "no, Lyon on the 14th")

    assert reply.text == "Move your Lyon flight to Friday 14 March 2031?"


@pytest.mark.parametrize("text", ["4 people", "four of us"])
def test_a_count_is_found_beside_what_it_counts(start, text):
    @dataclass
    class Table:
        guests: int

    table = Intent[Table, int]("table", effects="none", examples=["a table"], reply="For {result}.")
    say = start(agent(table, name="table")(lambda env: env.payload.guests))

    assert say("a table").text == "How many guests?"
    assert say(text).text == "For 4."


def test_a_bare_value_asks_the_last_thing_once_more(say):
    assert say("where is order 12", "and 13?").text == "Order 13 is on its way."


def test_a_part_that_scores_far_below_the_whole_is_no_second_request(say):
    assert say("some password").status == "done"
    assert say("please cancel order 2041 and some password", "yes").text == "Cancelled 2041."


def test_two_swapped_letters_hide_no_request(say):
    assert say("cnacel odrer").text == say("no", "cancel order").text


def test_a_smiley_hides_no_thanks(say):
    assert say("thanks ;-)").text == "You're welcome."
