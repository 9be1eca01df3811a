"""An agent with threads, for the stored fixture."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from intentrouter import agent


@agent("order.split")
def split(env, context):
    amounts = sorted(env.payload, reverse=Path("other way round").exists())
    with ThreadPoolExecutor(1) as pool:
        list(pool.map(lambda n: context.emit_intent("payment.refund", {"amount": n}), amounts))
    return context.emit_intent("human.ask", "Done?").unwrap()
