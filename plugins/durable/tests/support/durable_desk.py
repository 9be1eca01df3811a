"""An application for the commands, the servers and the stored fixture. Its folder is the cwd."""

import os
import signal
from pathlib import Path

from intentrouter import Router, agent
from intentrouter_durable import Durable


@agent("order.refund")
def refund(env, context):
    context.emit_intent("order.find", env.payload, strategy="fallback").unwrap()
    if env.payload["amount"] > 100 and not context.emit_intent("human.ask", env.payload).unwrap():
        return context.error("Declined.", code="DECLINED")
    return context.emit_intent("payment.refund", env.payload).unwrap()


@agent("order.find", node_priority=1)
def cache(env, context):
    return context.error("Not cached.", code="MISS")


@agent("order.find")
def database(env):
    return {"status": "shipped"}


@agent("payment.refund")
def pay(env, context):
    if Path("crash").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    if Path("down").exists():
        return context.error("The provider is down.", code="DOWN", retryable=True)
    print("Paying...")
    with open("paid", "a") as paid:
        paid.write(env.metadata.headers["Idempotency-Key"] + "\n")
    return {"refunded": env.payload["amount"]}


@agent("ask")
def asker(env, context):
    return context.emit_intent("human.ask", os.getpid()).unwrap()


AGENTS = [refund, cache, database, pay]


def make_router():
    durable = Durable(os.environ.get("DESK_STORE", "state.db"), synchronous="normal")
    return Router(AGENTS, plugins=[durable], strict=True)


def payments():
    return Path("paid").read_text().split() if Path("paid").exists() else []
