"""The core beside its peers, and beside itself at another size."""

import gc
import itertools
import os
import random
import subprocess
import sys
import tempfile
from contextlib import ExitStack

import peers
from peers import AGENTS, PAYLOAD
from rounds import best_of, report
from typical import import_release, release_folder, typical_request

import intentrouter
from intentrouter import (
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    ErrorInfo,
    IntentEnvelope,
    Router,
    RoutingOptions,
    agent,
)


class Link(BaseAgent):
    def __init__(self, number, capability, follow_ups=0):
        super().__init__(AgentDefinition(f"a{number}", [capability]))
        self.next = f"job.{number + 1}" if number < follow_ups else None

    def handle_intent(self, env):
        payload = self.emit_intent(self.next, env.payload).payload if self.next else env.payload
        return AgentResponse.success(payload)


def ours(follow_ups=0, routing=None):
    route = Router([Link(n, f"job.{n}", follow_ups) for n in range(AGENTS)]).route
    create = IntentEnvelope.create
    return lambda: route(create("job.0", PAYLOAD, routing=routing)).payload == PAYLOAD


def batch_of(size, case):
    return lambda: all([case() for _ in range(size)])  # noqa: C419 (as the peer's loop is)


def crowd(size):
    """Half of the agents serve an exact name, and half a prefix."""
    return [Link(n, f"area{n}.*" if n % 2 else f"job.{n}") for n in range(size)]


def routes_in_a_crowd(size, in_use):
    """That many intents in turn, from all over the table."""
    route = Router(crowd(size)).route
    numbers = random.Random(0).sample(range(size), in_use)
    intents = itertools.cycle([f"area{n}.job" if n % 2 else f"job.{n}" for n in numbers])
    return lambda: route(IntentEnvelope.create(next(intents), PAYLOAD)).ok


def typical():
    with release_folder() as folder:
        packages = {"ours": intentrouter, "release": import_release(folder)}
        cases = {name: typical_request(package) for name, package in packages.items()}
        times = best_of(cases, calls=200, rounds=100)
    report("A typical request / release 1.1", times["ours"], times["release"], at_most=1.0)


def speed():
    times = best_of(
        {
            "ours": ours(),
            "nested": ours(follow_ups=5),
            "net": peers.intentusnet(),
            "net nested": peers.intentusnet(follow_ups=5),
            "wrapped": peers.wrapped_blinker(),
            "blinker": peers.bare_blinker(),
            "dict": peers.bare_dict(),
        },
        calls=200,
        rounds=75,
    )
    report("One route / IntentusNet", times["ours"], times["net"], at_least=2)
    report("5 nested follow-ups / IntentusNet", times["nested"], times["net nested"], at_least=1.8)
    report("One route / blinker with ids and times", times["ours"], times["wrapped"])
    report("One route / bare blinker", times["ours"], times["blinker"])
    report("One route / a bare dict", times["ours"], times["dict"])
    with ExitStack() as cleanup:
        times = best_of(
            {"ours": batch_of(200, ours()), "peer": peers.autogen(cleanup, 200)}, calls=1
        )
    report("One route / autogen-core", times["ours"] / 200, times["peer"] / 200, at_least=10)


def with_a_timeout(where=""):
    cases = {
        "timed": ours(routing=RoutingOptions(timeout=30)),
        "net": peers.intentusnet(),
        "floor": peers.bare_hand_off(),
    }
    times = best_of(cases, calls=1000)
    report(f"With a timeout / IntentusNet{where}", times["timed"], times["net"])
    report(f"With a timeout / a bare hand-off{where}", times["timed"], times["floor"])


def with_a_timeout_on_one_core():
    """Waking a thread on an idle core costs far more than switching to it on this one."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        with_a_timeout(", one core")
    finally:
        os.sched_setaffinity(0, cores)


def scale():
    cases = {"few": (10, 10), "many": (10_000, 10), "all": (10_000, 10_000)}
    times = best_of({name: routes_in_a_crowd(*each) for name, each in cases.items()}, calls=10_000)
    report("10,000 agents, 10 in use / 10 agents", times["many"], times["few"], at_most=1.2)
    report("10,000 agents, all in turn / 10 agents", times["all"], times["few"])

    def registering(size):
        agents = [agent(f"job.{n}", name=f"a{n}")(lambda env: None) for n in range(size)]
        # Ten small routers against one large, so that both meet the garbage collector alike.
        return batch_of(10_000 // size, lambda: len(Router(agents).agents) == size)

    times = best_of({size: registering(size) for size in (1000, 10_000)}, calls=1)
    many, few = times[10_000] / 1000, times[1000] / 10 / 1000
    report("Registering 10,000 agents / 1,000", many, few, at_most=12, unit="ms")


def memory():
    """Of ten routes five succeed, four fail in the agent, and one has a new unknown intent."""
    failing = agent("fail", name="failing")(lambda env: ErrorInfo("NO", "No."))
    router = Router([*crowd(AGENTS), failing])
    blocks = {}
    for number in range(1, 1_000_001):
        turn = number % 10
        intent = "job.0" if turn < 5 else "fail" if turn < 9 else f"unknown.{number}"
        if router.send(intent, PAYLOAD).ok != (turn < 5):
            raise AssertionError(f"{intent} gave a wrong answer")
        if number in (200_000, 1_000_000):
            gc.collect()
            blocks[number] = sys.getallocatedblocks() / 1000
    case = "Live blocks after 1,000,000 routes / 200,000"
    report(case, blocks[1_000_000], blocks[200_000], at_most=1.01, unit="k")


def import_time():
    def measure(folder):
        code = "from time import process_time as t; s = t(); import intentrouter; print(t() - s)"
        command = [sys.executable, "-E", "-X", f"pycache_prefix={cache}", "-c", code]
        return float(subprocess.check_output(command, cwd=folder)) * 1000

    # Both from bytecode, as after an install.
    with tempfile.TemporaryDirectory() as cache, release_folder() as release:
        rounds = [(measure(cache), measure(release)) for _ in range(60)]
    own, released = map(min, zip(*rounds, strict=True))
    report("Import / release 1.1", own, released, unit="ms")


def main():
    typical()
    speed()
    with_a_timeout()
    if hasattr(os, "sched_setaffinity"):
        with_a_timeout_on_one_core()
    scale()
    import_time()
    memory()


if __name__ == "__main__":
    main()
