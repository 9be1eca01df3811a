"""Agents, plain and async, that act as their `Spec` says and write down what they meet."""

import asyncio
import itertools
import threading
from collections import Counter
from contextlib import contextmanager

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    Capability,
    RequestAborted,
    TokenUsage,
    UnrecoverableError,
    aio,
)

from .draws import SHORT
from .witness import ABORTED, PATIENCE


def puppet(spec, witness):
    return (AsyncPuppet if spec.is_async else PlainPuppet)(spec, witness)


class Puppet:
    loop = None

    def __init__(self, spec, witness):
        self.spec, self.witness, self.hooks = spec, witness, Counter()
        self.outcomes = itertools.cycle(spec.outcomes)
        self.definition = AgentDefinition(
            spec.name,
            [Capability(spec.pattern, when=spec.when, effects=spec.effects, output=str)],
            node_priority=spec.priority,
            node_id="far" if spec.remote else None,
            timeout=spec.timeout,
        )

    @contextmanager
    def called(self, env):
        record = self.witness.tries[env.metadata.headers["try"]]
        record.in_handler, record.envelope, record.spec = True, env, self.spec
        try:
            record.is_streaming = self.context.is_streaming()
            yield record
        except (RequestAborted, asyncio.CancelledError) as error:
            record.signs_of_abort.append(type(error).__name__)
            raise
        finally:
            record.in_handler = False

    def aborts(self, record):
        run = record.run
        if next(run.calls) != run.order.abort_at:
            return False
        run.aborter = record
        if run.cancel:
            run.cancel()
        else:
            record.request.abort(ABORTED)
        if self.context.is_stopping():
            record.signs_of_abort.append("is_stopping")
        return True

    def news(self, record, text):
        record.run.published.append((text, record.agent, record.envelope.intent, record.id))
        return text

    def answer(self, record, answers):
        record.outcome = next(self.outcomes)
        match record.outcome:
            case "soft" | "final":
                return AgentResponse.failure(self.error("no", final=record.outcome == "final"))
            case "flaky":
                return AgentResponse.failure(self.error(record.id, code="FLAKY", retryable=True))
            case "unsure":
                error = self.error(record.id, code="UNSURE", retryable=True, may_have_run=True)
                return AgentResponse.failure(error)
            case "raise":
                raise ValueError
            case "die":
                raise UnrecoverableError
            case "junk":
                return None
            case "unfit":
                return AgentResponse.success(["no", "text"])
            case "unwrap":
                for answer in answers:
                    answer.unwrap()
        return AgentResponse.success(record.id, usage=TokenUsage(input_tokens=1))

    def hook(self, name):
        self.hooks[name] += 1
        if self.spec.broken_hook == name:
            raise OSError

    def on_start(self):
        self.hook("start")

    def on_pause(self):
        self.hook("pause")

    def on_resume(self, state):
        self.hook("resume")

    def on_error(self, error, env):
        self.hook("error")

    def on_stop(self, reason):
        self.hook("stop")


class PlainPuppet(Puppet, BaseAgent):
    def handle_intent(self, env):
        with self.called(env) as record:
            if self.spec.timeout == SHORT:
                self.context.on_cancel((given_up := threading.Event()).set)
                given_up.wait(PATIENCE)
                return AgentResponse.success("late")
            self.context.publish(self.news(record, "begun"))
            self.aborts(record)
            answers = [
                self.emit_intent(intent, env.payload, strategy=how)
                for intent, how in self.spec.emits
            ]
            self.context.publish(self.news(record, "done"))
            return self.answer(record, answers)


class AsyncPuppet(Puppet, aio.BaseAgent):
    async def on_start(self):
        self.loop = asyncio.get_running_loop()
        self.hook("start")

    async def handle_intent(self, env):
        with self.called(env) as record:
            record.loop = asyncio.get_running_loop()
            if self.spec.timeout == SHORT:
                await asyncio.sleep(PATIENCE)
            await self.context.publish(self.news(record, "begun"))
            if self.aborts(record):
                await asyncio.sleep(PATIENCE)
            answers = [
                await self.context.emit_intent(intent, env.payload, strategy=how)
                for intent, how in self.spec.emits
            ]
            await self.context.publish(self.news(record, "done"))
            return self.answer(record, answers)
