"""The agents that the tests move elsewhere. None of them knows where it runs."""

import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import attrs

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    Capability,
    ErrorInfo,
    Event,
    IntentContext,
    IntentEnvelope,
    RequestAborted,
    Router,
    RoutingOptions,
    TokenUsage,
    UnrecoverableError,
    agent,
    make_converter,
    wire,
)


def note(path, text):
    with open(path, "a") as file:
        file.write(f"{text}\n")


@agent("do.*", context_scope="full", effects="once")
def doer(env, context):
    """Does what the intent's last word names: a function here, or one of DEEDS."""
    deed = env.intent.name.removeprefix("do.")
    return (DEEDS.get(deed) or globals()[deed])(env, context)


def look(env, context):
    seen = wire.to_dict(env, include_secrets=True)
    return {**seen, "time": context.time_left(), "hops": context.hops_left(), "pid": os.getpid()}


def plan(env, context):
    hops = [context.hops_left()]
    for intent, options in [("price", {"strategy": "fallback"}), ("nobody", {}), ("nest", {})]:
        context.emit_intent(intent, **options)
        hops.append(context.hops_left())
    context.add_metadata("model", "small")
    return AgentResponse.success(hops, usage=TokenUsage(input_tokens=100))


def hold(env, context):
    """Says that it has begun, and waits until the file is gone."""
    path = Path(env.payload)
    note(path, os.getpid())
    expires = time.monotonic() + 90  # a test that fails must not keep a shared worker for good
    while path.exists() and time.monotonic() < expires:
        time.sleep(0.01)
    return "released"


def work(env, context):
    note(env.payload["log"], os.getpid())
    time.sleep(env.payload["seconds"])


def until_stopping(env, context):
    if env.payload:
        note(env.payload, os.getpid())
    while not context.is_stopping():
        time.sleep(0.001)
    return "wrapped up"


def wrap_up_slowly(env, context):
    until_stopping(env, context)
    time.sleep(0.05)  # so that a host which stops waiting at the deadline never hears it
    return context.error("Out of time.", code="WRAPPED_UP")


def bulk_at_stop(env, context):
    until_stopping(env, context)
    return "x" * 15_000_000


def emit_as(env, context):
    own = IntentContext(tenant_id=env.payload["tenant"])
    return context.route(IntentEnvelope.create("whose", context=own)).unwrap()


def hog(env, context):
    note(env.payload, os.getpid())
    return re.fullmatch("(a+)+", "a" * 64 + "b")  # holds the GIL for good


def shell_out(env, context):
    sleeper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    note(env.payload, sleeper.pid)
    return sleeper.wait()


def chatter(env, context):
    print("done 0 null")
    os.write(1, b"x" * 200_000)
    return sys.stdin.read()


def fan_out(env, context):
    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(lambda n: context.emit_intent("meet", n).unwrap(), [1, 2]))


def press_on(env, context):
    """Ignores a follow-up's failure, and whatever it raises."""
    context.add_usage(TokenUsage(input_tokens=7))
    with suppress(Exception):
        if env.payload["from"] == "thread":
            with ThreadPoolExecutor(1) as threads:
                threads.submit(context.emit_intent, "halt").result()
        else:
            context.emit_intent("halt")
    note(env.payload["mark"], "went on")


def emit_everywhere(env, context):
    context.emit_intent("price")
    with ThreadPoolExecutor(1) as threads:
        threads.submit(context.emit_intent, "whose").result()
    context.emit_intent("set")


def abort(env, context):
    raise RequestAborted(ErrorInfo("ENOUGH", "No more."))


def narrate(env, context):
    context.publish("first")
    with ThreadPoolExecutor(1) as threads:
        threads.submit(context.publish, {"from": "a thread\n"}).result()
    context.publish({"a set"})
    context.emit_intent("aside")
    context.publish(None)
    if env.payload:
        context.relay(Event("anew", "far", "aside", "second", tuple(env.payload)))
    return context.is_streaming()


def count_aloud(env, context):
    for number in range(9):
        context.publish(number)
    with ThreadPoolExecutor(1) as threads:
        threads.submit(context.publish, 9).result()


def announce_and_hold(env, context):
    context.publish("begun")
    return hold(env, context)


def hold_and_report(env, context):
    hold(env, context)
    note(Path(env.payload).with_name("report"), context.is_stopping())


def flood(env, context):
    for number in range(env.payload["count"]):
        note(env.payload["log"], number)
        context.publish([number, "x" * env.payload["size"]])


def until_cancelled(env, context):
    """Leaves the file when it has begun, and a second line in it when it has been told."""
    context.publish("begun")
    context.add_usage(TokenUsage(input_tokens=7))
    until_stopping(env, context)
    note(env.payload, "told")


def crash(env, context):
    raise RuntimeError("the password is hunter2")


def break_down(env, context):
    raise UnrecoverableError


DEEDS = {
    "echo": lambda env, context: env.payload,
    "emit": lambda env, context: context.emit_intent(*env.payload).unwrap(),
    "emit_set": lambda env, context: context.emit_intent("price", {1}).error.code,
    "ask_for_set": lambda env, context: context.emit_intent("set").ok,
    "set": lambda env, context: AgentResponse.success({1}, usage=TokenUsage(input_tokens=3)),
    "refuse": lambda env, context: context.error("No.", code="NOPE", final=True, details={"n": 1}),
    "note": lambda env, context: note(env.payload, os.getpid()),
    "crunch": lambda env, context: sum(n * n for n in range(env.payload)),
    "feature": lambda env, context: context.has_feature(env.payload),
    "settings": lambda env, context: [dict(context.config), context.service("db")],
    "log": lambda env, context: context.logger.info("Got %s", env.payload),
}


@agent("price", node_priority=1, effects="none")
def sold_out(env, context):
    return AgentResponse.failure(context.error("Sold out."), usage=TokenUsage(input_tokens=1))


@agent("price", node_priority=2, effects="none")
def in_stock(env):
    return AgentResponse.success(5, usage=TokenUsage(output_tokens=10))


@agent("nest")
def nester(env, context):
    return [context.emit_intent("price", target_agent="in_stock").unwrap(), env.routing_metadata]


@agent("loop")
def looper(env, context):
    return context.emit_intent("loop").unwrap()


@agent("ping")
def ping(env, context):
    return context.emit_intent("pong").unwrap()


@agent("pong")
def pong(env, context):
    return context.emit_intent("ping").unwrap()


@agent("whose")
def tenant_teller(env):
    return env.context.tenant_id


@agent("aside")
def whisperer(env, context):
    context.publish("aside")


@agent(
    Capability("ticket", when={"label.name": ["bug", "crash"]}, examples=["it crashed"]),
    Capability("ticket", when={"label.name": "bug", "urgent": True}),
)
def fixer(env, context):
    return list(context.capability.when)


@agent("set")
def setter(env):
    return {1}


@attrs.frozen
class Order:
    quantity: int


@agent("order", input=Order, output=Order, emits=["price"], feature="shop", timeout=60)
def orderer(env, context):
    if env.payload.quantity == 0:
        context.emit_intent("nest").unwrap()
    return Order(env.payload.quantity * 2)


@agent("slow", timeout=0.2)
def dawdler(env):
    time.sleep(600)


@agent("relay", name="left")
def left(env, context):
    return context.emit_intent("gate", "right").unwrap()


@agent("relay", name="right")
def right(env, context):
    return context.emit_intent("gate", "left").unwrap()


@agent("halve", input=Fraction, output=Fraction)
def halver(env):
    return env.payload / 2


def fraction_converter():
    converter = make_converter()
    converter.register_structure_hook(Fraction, lambda value, _: Fraction(value))
    converter.register_unstructure_hook(Fraction, str)
    return converter


def services():
    return {"db": f"opened by {os.getpid()}"}


class Counter(BaseAgent):
    """Writes each lifecycle hook to its diary, and fails or hangs in the one that a file names."""

    definition = AgentDefinition("counter", [Capability("count", effects="once")])
    count = 0

    def _note(self, hook, detail=""):
        diary = Path(self.context.config["diary"])
        note(diary, f"{os.getpid()} {hook} {detail}".strip())
        if diary.with_name(f"fail-{hook}").exists():
            raise RuntimeError(hook)
        if diary.with_name(f"hang-{hook}").exists():
            time.sleep(600)

    def on_start(self):
        self._note("start")

    def on_pause(self):
        self._note("pause")
        return {"count": self.count}

    def on_resume(self, state):
        self._note("resume", state["count"])
        self.count = state["count"]

    def on_error(self, error, env):
        self._note("error", type(error).__name__)

    def on_stop(self, reason):
        self._note("stop", reason)

    def handle_intent(self, env):
        self.count += 1
        if env.payload == "save":
            self.context.checkpoint({"count": self.count})
        elif env.payload == "exit":
            os._exit(3)
        elif env.payload == "raise":
            raise KeyError
        elif env.payload == "linger":
            self._note("linger")
            while not self.context.is_stopping():
                threading.Event().wait(0.01)
        return AgentResponse.success(self.count)


# For a host whose calls of `doer` do no harm if another agent makes them too.
REPEATABLE_DOER = {"agents": {"doer": {"effects": "repeatable"}}}

HELPERS = [sold_out, in_stock, nester, looper, setter, tenant_teller, whisperer]


def grant_shop(feature, context):
    return feature == "shop"


def make_router():
    """What a server or a worker serves."""
    from remote_contracts import AGENTS, SERVICES
    from remote_effects import SERVED  # both import asyncio, which a child can do without

    router = Router(
        [doer, orderer, fixer, *HELPERS, *SERVED, *AGENTS, Counter()],
        services=SERVICES,
        has_feature=grant_shop,
        routes={"price": RoutingOptions(strategy="fallback")},
        config={"agents": {"counter": {"config": {"diary": os.environ["RIG_DIARY"]}}}},
    )
    router.load_plugins(["repobot"])
    return router


@agent("save")
def saver(env, context):
    context.checkpoint({"count": 1})


def make_counter():
    return Counter()
