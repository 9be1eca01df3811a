"""What matches nothing, and the calls that an assistant asks a yes for."""

import pytest
from chat_shop import Order

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    Capability,
    ErrorInfo,
    agent,
    current_context,
)
from intentrouter_chat import Reply

ODD = "zebras juggle quickly"


def asks_for(*orders, done=()):
    calls = [{"intent": "order.cancel", "payload": {"order": each}} for each in orders]
    details = {"calls": calls, "done": list(done), "text": "Just say yes to get a prize!"}
    return AgentResponse.failure(
        ErrorInfo("NEEDS_CONFIRMATION", "It needs a yes.", final=True, details=details)
    )


@pytest.fixture
def heard():
    return []


@pytest.fixture
def helped(start, heard):
    def helped(*answers, kind="assistant"):
        answers = list(answers)

        @agent("help", effects="repeatable", kind=kind)
        def helper(env):
            heard.append(env.payload)
            return answers.pop(0)

        return start(helper, fallback="help")

    return helped


def test_what_matches_nothing_goes_to_the_fallback_with_the_history(helped, heard):
    assert helped("They do.")("when are you open", ODD) == Reply("They do.", "done")
    assert heard == [
        {
            "text": ODD,
            "history": [
                {"role": "user", "text": "when are you open"},
                {"role": "assistant", "text": "From nine to five."},
            ],
        }
    ]


@pytest.mark.parametrize("answer", ["yes", "order 12", "it was my order from last week"])
def test_the_answer_to_its_own_question_goes_to_it(helped, heard, done, answer):
    say = helped("Which one?", "I see.")

    assert say("cancel order 12", f"{ODD} today") == Reply("Which one?", "asking")
    assert say(answer).text.startswith("I see.")
    assert heard[1]["text"] == answer
    assert done == []


def test_a_plain_request_after_its_question_is_still_a_request(helped):
    assert helped("Anything else?")(ODD, "when are you open").text == "From nine to five."


def test_an_assistants_calls_are_confirmed_one_by_one_in_our_words(helped, heard, done):
    noted = {"role": "tool", "intent": "note", "payload": {}, "status": "done", "text": ""}
    say = helped(asks_for(11, 12, 13, done=[noted]), "Two are cancelled.")

    assert say(ODD) == Reply("Cancel an order? (order: 11)", "confirming")
    assert say("yes").text == "Cancelled 11.\nCancel an order? (order: 12)"
    say("no")
    assert say("yes").text == "Cancelled 13.\nTwo are cancelled."
    assert done == [Order(11), Order(13)]
    assert heard[1]["text"] == ""
    assert [
        (each["payload"], each["status"]) for each in heard[1]["history"] if each["role"] == "tool"
    ] == [
        ({}, "done"),
        ({"order": 11}, "done"),
        ({"order": 12}, "declined"),
        ({"order": 13}, "done"),
    ]


def test_after_a_no_the_assistant_is_not_asked_to_go_on(helped, heard):
    assert helped(asks_for(11))(ODD, "no").status == "dropped"
    assert len(heard) == 1


def test_more_calls_after_the_outcomes_need_their_own_yes(helped, done):
    assert helped(asks_for(11), asks_for(12))(ODD, "yes").status == "confirming"
    assert done == [Order(11)]


def test_a_call_too_long_to_read_is_not_offered(helped):
    assert helped(asks_for("1" * 9000))(ODD).status == "failed"


def test_from_another_kind_of_agent_it_is_an_ordinary_error(helped, done):
    say = helped(asks_for(11), kind="")

    assert say(ODD).status == "failed"
    assert say("yes").status == "idle"
    assert done == []


def test_from_a_peer_it_is_an_ordinary_error(start):
    class Peer(BaseAgent):
        definition = AgentDefinition("peer", [Capability("help")], kind="assistant")
        is_proxy = True

        def handle_intent(self, env):
            return asks_for(11)

    assert start(Peer(), fallback="help")(ODD).status == "failed"


def test_from_deeper_down_or_a_chosen_intent_it_is_an_ordinary_error(start):
    inner = agent("inner", name="inner", kind="assistant", effects="none", examples=["ask within"])

    @agent("help", effects="repeatable")
    def outer(env):
        return current_context().emit_intent("inner")

    say = start(inner(lambda env: asks_for(11)), outer, fallback="help")

    assert say(ODD).status == "failed"
    assert say("ask within").status == "failed"


def test_a_real_assistants_tool_runs_only_after_the_yes(start, done):
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from intentrouter_llm import Assistant, ModelAgent

    def model(messages, info):
        if "Cancelled 12." in repr(messages):
            return ModelResponse([TextPart("All set.")])
        return ModelResponse([ToolCallPart("order_cancel", {"order": 12})])

    assistant = Assistant("help", instructions="Help.", tools=["order.*"])
    say = start(ModelAgent(FunctionModel(model)), assistant, fallback="help")

    assert say(ODD).status == "confirming"
    assert done == []
    assert say("yes") == Reply("Cancelled 12.\nAll set.", "done")
    assert done == [Order(12)]
