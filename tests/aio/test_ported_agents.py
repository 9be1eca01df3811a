"""Agents in the style of an async runtime, with `execute_task` renamed and its types adapted."""

from intentrouter import AgentDefinition, AgentResponse, Router, aio


class Shouter(aio.BaseAgent):
    definition = AgentDefinition("shouter", ["shout"])

    async def handle_intent(self, env):
        return AgentResponse.success({"processed": self._shout(env.payload.get("text", ""))})

    def _shout(self, text):
        return text.upper()


class Tally(aio.BaseAgent):
    def __init__(self, definition):
        super().__init__(definition)
        self.count, self.seen = 0, []

    async def handle_intent(self, env):
        self.count += 1
        self.seen.append(f"Processed: {env.payload}")
        return AgentResponse.success({"result": self.seen[-1], "total_processed": self.count})

    async def on_pause(self):
        return {"count": self.count, "seen": self.seen}

    async def on_resume(self, state):
        self.count, self.seen = state.get("count", 0), state.get("seen", [])


def test_an_async_agent_that_never_awaits_answers(make_router):
    assert make_router(Shouter()).send("shout", {"text": "hi"}).payload == {"processed": "HI"}


def test_an_async_agents_state_outlasts_a_pause_and_a_restart():
    definition = AgentDefinition("tally", ["tally"])

    with Router([Tally(definition)]) as first:
        first.send("tally", {"n": 1})
        first.pause("tally")
        first.resume("tally")
        first.send("tally", {"n": 2})
    with Router([tally := Tally(definition)], checkpoints=first.checkpoints) as second:
        assert second.send("tally", {"n": 3}).payload["total_processed"] == 3

    assert tally.seen == [f"Processed: {{'n': {n}}}" for n in (1, 2, 3)]
