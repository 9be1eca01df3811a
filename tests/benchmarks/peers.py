"""The same small job done by other libraries. Each function returns a case for `best_of`."""

import asyncio
import itertools
import queue
import threading
from dataclasses import dataclass
from datetime import UTC, datetime
from time import perf_counter
from uuid import uuid4

import autogen_core
import blinker
from intentusnet.core import agent as net_agent
from intentusnet.core.runtime import IntentusRuntime
from intentusnet.protocol.agent import AgentDefinition, Capability
from intentusnet.protocol.intent import IntentRef
from intentusnet.protocol.response import AgentResponse

AGENTS = 10
PAYLOAD = {"n": 1}


def intentusnet(follow_ups=0):
    """Its router behind its in-process client, with recording off."""

    class Link(net_agent.BaseAgent):
        def __init__(self, number, router):
            intent = IntentRef(name=f"job.{number}", version="1.0")
            definition = AgentDefinition(name=f"a{number}", capabilities=[Capability(intent)])
            super().__init__(definition, router)
            self.next = f"job.{number + 1}" if number < follow_ups else None

        def handle_intent(self, env):
            payload = self.emit_intent(self.next, env.payload).payload if self.next else env.payload
            return AgentResponse.success(payload, agent=self.definition.name)

    runtime = IntentusRuntime(enable_recording=False)
    for number in range(AGENTS):
        runtime.register_agent(lambda router, number=number: Link(number, router))
    send, calls = runtime.client().send_intent, itertools.count()

    def case():
        if next(calls) % 100 == 0:
            runtime.trace_sink.clear()  # it keeps every span, and a growing heap would slow it
        return send("job.0", PAYLOAD).payload == PAYLOAD

    return case


def _signals():
    signals = {f"job.{number}": blinker.Signal() for number in range(AGENTS)}
    for signal in signals.values():
        signal.connect(lambda sender, message: message["payload"], weak=False)
    return signals


def bare_blinker():
    signals = _signals()
    return lambda: signals["job.0"].send(None, message={"payload": PAYLOAD})[0][1] == PAYLOAD


def wrapped_blinker():
    """With two ids, a time, a duration, a path, and exceptions caught."""
    signals = _signals()

    def send(intent, payload):
        ids = {"request_id": uuid4().hex, "trace_id": uuid4().hex, "at": datetime.now(UTC)}
        started, path, result, error = perf_counter(), [], None, None
        try:
            for receiver, answer in signals[intent].send(None, message={"payload": payload, **ids}):
                path.append(receiver.__name__)
                result = answer
        except Exception as raised:
            error = raised
        duration = perf_counter() - started
        return {"payload": result, "error": error, "path": path, "duration": duration, **ids}

    return lambda: send("job.0", PAYLOAD)["payload"] == PAYLOAD


def bare_dict():
    handlers = {f"job.{number}": lambda payload: payload for number in range(AGENTS)}
    return lambda: handlers["job.0"](PAYLOAD) == PAYLOAD


def bare_hand_off():
    """To a waiting thread and back: what any enforced timeout costs at the least."""
    there, back = queue.SimpleQueue(), queue.SimpleQueue()

    def serve():
        while True:
            back.put(there.get())

    threading.Thread(target=serve, daemon=True).start()
    return lambda: there.put(PAYLOAD) or back.get(timeout=30) == PAYLOAD


@dataclass
class Job:
    n: int


def autogen(cleanup, batch):
    """One case is `batch` messages, so that entering the event loop is not counted against it."""

    class Echo(autogen_core.RoutedAgent):
        @autogen_core.message_handler
        async def on_job(self, message: Job, ctx: autogen_core.MessageContext) -> Job:
            return message

    runner = cleanup.enter_context(asyncio.Runner())
    runtime = autogen_core.SingleThreadedAgentRuntime()

    async def start():
        for number in range(AGENTS):
            await Echo.register(runtime, f"a{number}", lambda: Echo("echo"))
        runtime.start()

    async def send_batch():
        target = autogen_core.AgentId("a0", "default")
        return all([await runtime.send_message(Job(1), target) == Job(1) for _ in range(batch)])

    runner.run(start())
    cleanup.callback(lambda: runner.run(runtime.stop()))
    return lambda: runner.run(send_batch())
