"""Agents with each kind of effects. Each notes its work in the payload's `ledger`."""

import os
import time
from datetime import date
from decimal import Decimal
from uuid import UUID

from intentrouter import AgentResponse, agent, aio

UNDECLARED = {"decimal": Decimal(15), "date": date(2030, 1, 2), "uuid": UUID(int=1)}


def note(env, text):
    with open(env.payload["ledger"], "a") as file:
        file.write(f"{text}\n")


def act(name, env, context):
    """Does the payload's `deeds` in turn."""
    note(env, name)
    for deed in env.payload["deeds"]:
        match deed:
            case "refuse":
                return context.error("Not now.", code="BUSY", retryable=True)
            case "doubt":
                return context.error("The bank hung up.", code="UNSURE", may_have_run=True)
            case "raise":
                raise RuntimeError
            case "hang":
                time.sleep(3)
            case "die":
                os._exit(1)
            case "charge":
                context.emit_intent("charge", {"ledger": env.payload["ledger"]}).unwrap()
            case "wait for the end":
                while not context.is_stopping():
                    time.sleep(0.01)
            case "return a set":
                return {1}
    return name


def worker(name, **fields):
    return agent("job", name=name, **fields)(lambda env, context: act(name, env, context))


card = worker("card", effects="once", emits=[])
model = worker("model", effects="repeatable", emits=[])
broker = worker("broker", effects="repeatable", emits=["charge"])
reader = worker("reader", effects="none")
undeclared = worker("undeclared")


@agent("charge", effects="once")
def charger(env):
    note(env, "charge")


@agent("keys", effects="none")
def key_teller(env, context):
    below = [context.emit_intent("key", payload).unwrap() for payload in (1, 2, 1)]
    return [env.metadata.headers["Idempotency-Key"], *below]


@agent("key", effects="none")
def step_key(env):
    return env.metadata.headers["Idempotency-Key"]


@agent("who", effects="none")
def who(env):
    return [env.context.user_id, env.context.session_id]


@agent("value", effects="none")
def valuer(env):
    return AgentResponse.success({"it": UNDECLARED[env.payload]})


@agent("value.ask", effects="none")
def asker(env, context):
    return context.emit_intent("value", env.payload).error.message


@agent("spend", effects="none")
def spender(env, context):
    for _ in range(10):
        context.emit_intent("who")


@aio.agent("forget", effects="none")
async def forgetter(env, context):
    _ = context.emit_intent("who")


HELPERS = [charger, step_key, who]
SERVED = [card, model, broker, reader, key_teller, valuer, *HELPERS]
