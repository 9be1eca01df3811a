import pytest

from intentrouter import AgentDefinition, AgentResponse, BaseAgent, IntentEnvelope, Router, agent

GO = IntentEnvelope.create("go")


@agent("go")
def speak(env, context):
    context.publish("word")


class Counting(Router):
    routed = 0

    def route(self, envelope, *, services=None):
        self.routed += 1
        return super().route(envelope, services=services)


def streamed(router):
    with router.stream(GO) as stream:
        return [event.data for event in stream]


@pytest.mark.parametrize("base", [Router, Counting])
def test_a_subclass_with_no_route_of_its_own_does_not_hide_its_siblings(base):
    class Plain(base):
        pass

    class Refusing(base):
        def route(self, envelope, *, services=None):
            return AgentResponse.success("refused")

    class Both(Plain, Refusing):
        pass

    with Both([speak]) as router:
        assert router.send("go").payload == "refused"


def test_a_request_from_on_start_does_not_take_the_stream_that_starts_a_subclass():
    class WarmingUp(BaseAgent):
        definition = AgentDefinition("warming", ["warm"])

        def on_start(self):
            router.send("warm")

        def handle_intent(self, env):
            return AgentResponse.success(None)

    router = Counting([speak, WarmingUp()])

    assert streamed(router) == ["word"]
    router.close()


def test_a_subclass_refuses_what_is_no_listener():
    with Counting([speak]) as router, pytest.raises(TypeError, match="Listener"):
        router.route(GO, listener=print)
