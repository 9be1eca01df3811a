import json
from dataclasses import dataclass

import pytest

from intentrouter import AgentResponse, ErrorInfo, Router, TokenUsage, WireError, agent, wire


@dataclass
class Greeting:
    text: str


@agent("user.load")
def load_user(env, context):
    context.add_metadata("shard", "hunter2")
    if env.payload["name"] != "ada":
        return context.error("No such user.", code="NO_USER", details={"table": "hunter2"})
    return {"name": "Ada", "hash": "hunter2", "connection": object()}


@agent("login")
def login(env, context):
    context.add_metadata("model", "hunter2")
    user = context.emit_intent("user.load", env.payload).unwrap()
    return AgentResponse.success(Greeting(f"Hi, {user['name']}"), usage=TokenUsage(input_tokens=3))


def log_in(name):
    with Router([load_user, login]) as router:
        return router.send("login", {"name": name})


def test_an_answer_has_the_payload_and_nothing_of_how_it_came_about():
    response = log_in("ada")

    assert wire.to_answer(response) == {
        "status": "success",
        "payload": {"text": "Hi, Ada"},
        "error": None,
        "metadata": {"traceId": response.metadata.trace_id},
    }


def test_a_failed_answer_leaves_out_the_errors_behind_it():
    answer = wire.to_answer(log_in("eve"))

    assert (answer["status"], answer["error"]["code"]) == ("error", "FOLLOW_UP_FAILED")
    assert "hunter2" not in json.dumps(answer)


def test_an_answer_loads_as_a_response_with_the_advice_that_a_client_needs():
    error = ErrorInfo("BUSY", "Later.", retryable=True, details={"retry_after": 2})

    assert wire.load_response(wire.to_answer(AgentResponse.failure(error))).error == error


def test_an_answer_that_json_cannot_hold_is_refused_with_its_path():
    with pytest.raises(WireError, match=r"\$\.payload\.file"):
        wire.to_answer(AgentResponse.success({"file": object()}))


def test_a_failed_answer_does_not_repeat_a_follow_ups_message():
    assert wire.to_answer(log_in("eve"))["error"]["message"] == "A step of the request failed."
