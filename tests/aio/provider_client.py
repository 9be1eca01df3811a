"""An agent with one shared client. As a script, it streams before and after a fork."""

import gc
import os
import sys

from openai import AsyncOpenAI

from intentrouter import AgentDefinition, AgentResponse, Capability, IntentEnvelope, Router, aio


class Chat(aio.BaseAgent):
    def __init__(self, url, name="chat", model="whole"):
        serves = Capability("llm.chat", effects="repeatable")
        super().__init__(AgentDefinition(name, [serves], timeout=60))
        self.url, self.model = url, model

    async def on_start(self):
        self.client = AsyncOpenAI(base_url=self.url, api_key="none", max_retries=0)

    async def on_stop(self, reason):
        await self.client.close()

    async def handle_intent(self, env):
        create, parts = self.client.chat.completions.create, []
        async with await create(model=self.model, messages=[], stream=True) as chunks:
            async for chunk in chunks:
                parts.append(chunk.choices[0].delta.content)
                await self.context.publish(parts[-1])
        return AgentResponse.success("".join(parts))


def whole_answers(router, count):
    whole = 0
    for _ in range(count):
        with router.stream(IntentEnvelope.create("llm.chat")) as stream:
            text = "".join(event.data for event in stream)
        whole += text == stream.response.unwrap() == "Hello"
    return whole


if __name__ == "__main__":
    with Router([Chat(sys.argv[1])], strict=True) as router:
        print("parent", whole_answers(router, 200), flush=True)
        if (child := os.fork()) == 0:
            try:
                print("child", whole_answers(router, 200), flush=True)
                gc.collect()
                router.close()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        print("parent", whole_answers(router, 5))
