"""What a retry and a breaker add to a healthy route, and what an open circuit costs.

Needs stamina==26.2.0 and pybreaker==1.4.1.
"""

import logging
import threading
from contextlib import ExitStack

import pybreaker
import stamina
from rounds import best_of, report

from intentrouter import Router, agent
from intentrouter_resilience import CircuitBreaker, Retry

PAYLOAD = {"n": 1}


@agent("job")
def echo(env):
    return env.payload


@agent("job", timeout=30)
def down(env, context):
    return context.error("Down.", retryable=True)


def healthy(router):
    return lambda: router.send("job", PAYLOAD).payload == PAYLOAD


def wrapped(case):
    retry = stamina.retry(on=ConnectionError, attempts=3)
    return retry(pybreaker.CircuitBreaker(fail_max=5, reset_timeout=30)(case))


def open_circuit(cleanup):
    """A second router meets the open circuit, so any thread that starts is a worker of its own."""
    breaker = CircuitBreaker("*", failures=1, reset_after=3600)
    with Router([down], plugins=[breaker]) as first:
        first.send("job")
    router = cleanup.enter_context(Router([down], plugins=[breaker]))
    return lambda: router.send("job", PAYLOAD).error.code == "CIRCUIT_OPEN"


def main():
    logging.getLogger("intentrouter.resilience").setLevel(logging.ERROR)
    with ExitStack() as cleanup:
        bare = cleanup.enter_context(Router([echo]))
        guarded = cleanup.enter_context(Router([echo], plugins=[Retry("*"), CircuitBreaker("*")]))
        cases = {
            "bare": healthy(bare),
            "ours": healthy(guarded),
            "theirs": wrapped(healthy(bare)),
            "open": open_circuit(cleanup),
        }
        threads = set(threading.enumerate())
        best = best_of(cases, calls=50, rounds=600)  # short rounds, so that some run undisturbed
        workers = len(set(threading.enumerate()) - threads)
    ours, theirs = best["ours"] - best["bare"], best["theirs"] - best["bare"]
    report("retry and breaker add, to stamina + pybreaker", ours, theirs, at_most=1)
    report("an open circuit, to a healthy route", best["open"], best["ours"])
    print(f"workers that the open circuit took: {workers}  {'MISSED' if workers else 'met'}")


if __name__ == "__main__":
    main()
