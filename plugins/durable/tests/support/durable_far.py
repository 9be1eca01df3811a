"""Agents that wait, for a child process."""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from intentrouter import agent, aio
from intentrouter_durable import ask, sleep, start, wait_for


@dataclass
class Payment:
    amount: Decimal


@agent("order", effects="repeatable")
def order(env, context):
    approved = ask(context, "Pay?", expires=timedelta(days=2))
    sleep(context, timedelta(days=1))
    payment = wait_for(context, "paid", Payment)
    start(context, "mail", "paid", key="mail")
    return [approved, str(2 * payment.amount)]


@aio.agent("trip", effects="repeatable")
async def trip(env, context):
    await context.call("hold", "seat", undo="release")
    return await ask(context, "Book it?") or context.error("Declined.", code="DECLINED")
