"""The CPU time of an assistant's loop of three tool calls, beside pydantic-ai's own `Agent`."""

import asyncio
import json
from time import process_time

import pydantic_ai
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from rounds import best_of, report

from intentrouter import Intent, IntentEnvelope, Listener, Router
from intentrouter_llm import Assistant, ModelAgent

QUESTION, INSTRUCTIONS = "Where are orders 0, 1 and 2?", "Help."
ANSWER = "Order 2 is in Porto."


def order_status(input: int) -> str:
    """Says where an order is."""
    return f"Order {input} is in Porto."


def next_part(messages):
    """One call a turn, and then the answer if the last tool's has reached it."""
    if (turn := len(messages) // 2) < 3:
        return ToolCallPart("order_status", json.dumps({"input": turn}))
    return TextPart(ANSWER if ANSWER in messages[-1].parts[0].content else "Lost.")


async def whole(messages, info):
    return ModelResponse([next_part(messages)])


async def streamed(messages, info):
    part = next_part(messages)
    is_text = isinstance(part, TextPart)
    yield part.content if is_text else {0: DeltaToolCall(part.tool_name, part.args)}


async def read_all(context, events):
    async for _ in events:
        pass


def compare(title, model, *, streams):
    theirs = pydantic_ai.Agent(model, instructions=INSTRUCTIONS, tools=[order_status])
    tool = Intent[int, str]("order.status", effects="none").handler()(order_status)
    helper = Assistant("help", instructions=INSTRUCTIONS, tools=["order.*"])

    with Router([ModelAgent(model), helper, tool]) as router, asyncio.Runner() as runner:

        def ask_ours():
            envelope = IntentEnvelope.create("help", {"text": QUESTION})
            listener = Listener(lambda event: None) if streams else None
            return router.route(envelope, listener=listener).payload == ANSWER

        def ask_theirs():
            run = theirs.run(QUESTION, event_stream_handler=read_all if streams else None)
            return runner.run(run).output == ANSWER

        best = best_of({"ours": ask_ours, "theirs": ask_theirs}, calls=10, clock=process_time)
    report(title, best["ours"] / 1000, best["theirs"] / 1000, at_most=1, unit="ms")


def main():
    print(f"\nAn assistant, in CPU time, beside pydantic-ai {pydantic_ai.__version__}")
    # A ModelAgent streams from any model that can, even when nobody reads.
    model = FunctionModel(whole, stream_function=streamed)
    compare("Three tool calls", model, streams=False)
    compare("Three tool calls, streamed to a reader", model, streams=True)
