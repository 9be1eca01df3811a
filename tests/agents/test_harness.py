import traceback

import pytest

from intentrouter import (
    AgentDefinition,
    AgentInitializationError,
    AgentResponse,
    BaseAgent,
    ErrorInfo,
    IntentEnvelope,
    LifecycleError,
    agent,
)
from intentrouter.testing import Harness


class Signup(BaseAgent):
    definition = AgentDefinition("signup", capabilities=["user.signup"], emits=["greet"])

    def handle_intent(self, env):
        greeting = self.emit_intent("greet", {"name": env.payload["name"]})
        return AgentResponse.success({"welcome": greeting.unwrap().pop("text")})


@pytest.mark.parametrize(
    "stub",
    [
        {"text": "Hi Ada"},
        lambda env: {"text": f"Hi {env.payload['name']}"},
        lambda env: AgentResponse.success({"text": "Hi Ada"}),
    ],
)
def test_a_stub_answers_each_follow_up(stub):
    with Harness(Signup()) as harness:
        harness.stub("greet", stub)
        harness.stub("*", ErrorInfo("WIDER", "The more specific stub wins."))

        first = harness.send("user.signup", {"name": "Ada"})
        second = harness.route(IntentEnvelope.create("user.signup", {"name": "Ada"}))

    assert first.payload == second.payload == {"welcome": "Hi Ada"}
    assert [env.intent.name for env in harness.emitted] == ["greet", "greet"]
    assert harness.router.agents["signup"].state == "terminated"


@pytest.mark.parametrize(
    "error", [ErrorInfo("CAPABILITY_NOT_FOUND", "m"), ErrorInfo("X", "m", exception=OSError())]
)
def test_a_stubbed_failure_is_a_response(agent_harness, error):
    harness = agent_harness(Signup())
    harness.stub("greet", error)

    assert harness.send("user.signup", {"name": "Ada"}).error.cause == error


def test_an_agents_exception_is_raised_with_its_traceback(agent_harness):
    with pytest.raises(KeyError, match="name") as caught:
        agent_harness(Signup()).send("user.signup", timeout=30)

    assert traceback.extract_tb(caught.tb)[-1].name == "handle_intent"


def test_a_stubs_exception_is_raised_too(agent_harness):
    harness = agent_harness(Signup())
    harness.stub("greet", lambda env: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        harness.send("user.signup", {"name": "Ada"})


def test_a_follow_up_that_nobody_stubbed_fails_the_test(agent_harness):
    with pytest.raises(AssertionError, match=r"harness\.stub\('greet'"):
        agent_harness(Signup()).send("user.signup", {"name": "Ada"})


def test_the_harness_takes_the_routers_arguments(agent_harness):
    response = agent_harness(Signup(), max_depth=0).send("user.signup", {"name": "Ada"})

    assert response.error.code == "HOP_LIMIT_EXCEEDED"


def test_an_agent_that_cannot_start_fails_the_test(agent_harness):
    with pytest.raises(AgentInitializationError):
        agent_harness(type("Fragile", (Signup,), {"on_start": lambda self: 1 / 0})())


def test_emitted_shows_each_payload_as_it_was_sent(agent_harness):
    @agent("list")
    def pager(env, context):
        query = {}
        for query["page"] in range(3):
            context.emit_intent("fetch", query)

    harness = agent_harness(pager)
    harness.stub("fetch")
    harness.send("list")

    assert [env.payload["page"] for env in harness.emitted] == [0, 1, 2]


def test_an_exception_is_no_stub(agent_harness):
    with pytest.raises(TypeError, match="ErrorInfo"):
        agent_harness(Signup()).stub("greet", TimeoutError())


@pytest.mark.parametrize(
    ("hook", "function", "kind"),
    [
        ("on_stop", lambda self, reason: 1 / 0, ZeroDivisionError),
        ("on_pause", lambda self: {"seen": set()}, LifecycleError),
    ],
)
def test_a_hook_that_fails_at_the_close_fails_the_test(hook, function, kind):
    with pytest.raises(kind), Harness(type("Untidy", (Signup,), {hook: function})()):
        pass
