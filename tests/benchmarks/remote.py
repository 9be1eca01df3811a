"""A remote call against its transport's bare JSON echo, two workers against one, and overload.

Needs the remote plugin with its `test` extra, and `redis-server`.
"""

import json
import logging
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import monotonic

from rounds import best_of, report

from intentrouter import Router

sys.path.insert(0, str(Path(__file__).parents[2] / "plugins/remote/tests/support"))

from remote_rigs import CeleryRig, Daemon, HttpRig, ProcessRig, Redis, free_port, is_listening

PAYLOAD = {"name": "Ada", "items": [1, 2, 3]}
ALLOWANCE = 200  # microseconds, on top of twice the echo

PIPE_ECHO = """
import json, sys
for line in sys.stdin:
    print(json.dumps(json.loads(line)), flush=True)
"""
HTTP_ECHO = """
import json, sys, waitress
def app(environ, start_response):
    body = json.dumps(json.load(environ["wsgi.input"])).encode()
    start_response("200 OK", [("Content-Type", "application/json")])
    return [body]
waitress.serve(app, host="127.0.0.1", port=int(sys.argv[1]))
"""


class EchoServer(Daemon):
    def __init__(self, folder):
        self.port = free_port()
        super().__init__(folder, [sys.executable, "-c", HTTP_ECHO, str(self.port)])

    def is_up(self):
        return is_listening(self.port)


@contextmanager
def folder():
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def compare(name, rig, echo, calls):
    with Router(rig.agents("doer")) as router:
        cases = {
            "call": lambda: router.send("do.echo", PAYLOAD).payload == PAYLOAD,
            "echo": lambda: echo() == PAYLOAD,
        }
        best = best_of(cases, calls=calls, rounds=60)
    aim = int(20 + 10 * ALLOWANCE / best["echo"]) / 10  # rounded down
    report(f"{name}: a call, a bare JSON echo", best["call"], best["echo"], at_most=aim)


def process():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PIPE_ECHO], **pipes) as child:

        def echo():
            child.stdin.write(json.dumps(PAYLOAD) + "\n")
            child.stdin.flush()
            return json.loads(child.stdout.readline())

        compare("Process", ProcessRig(), echo, 50)


def http():
    import httpx

    with folder() as one, folder() as two, HttpRig(one) as rig, EchoServer(two) as bare:
        url = f"http://127.0.0.1:{bare.port}"
        with httpx.Client(trust_env=False) as client:
            compare("HTTP", rig, lambda: client.post(url, json=PAYLOAD).json(), 20)


def celery():
    with folder() as one, folder() as two, Redis(one) as redis, CeleryRig(two, redis, "q") as rig:
        rig.app.conf.result_backend = redis.url
        compare("Celery", rig, lambda: rig.app.send_task("echo", [PAYLOAD], queue="q").get(), 10)


def two_workers():
    def batch(router):
        return all(threads.map(lambda _: router.send("do.crunch", 500_000).ok, range(8)))

    with ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(4))
        one, two = (
            stack.enter_context(Router(ProcessRig().agents("doer", workers=workers)))
            for workers in (1, 2)
        )
        best = best_of({1: lambda: batch(one), 2: lambda: batch(two)}, calls=1)
    case = "CPU-bound: workers=2, workers=1"
    report(case, best[2] / 8000, best[1] / 8000, at_least=1.6, unit="ms")


def seconds_per_success(router, callers):
    """Each caller sends calls of 0.3 seconds, with a timeout of two, one after another."""
    work, began = {"log": os.devnull, "seconds": 0.3}, monotonic()

    def successes(_):
        ends = []
        while monotonic() < began + 6:
            if router.send("do.work", work, timeout=2).ok:
                ends.append(monotonic())
        return ends

    with ThreadPoolExecutor(callers) as threads:
        ends = [end for each in threads.map(successes, range(callers)) for end in each]
    return (max([began + 6, *ends]) - began) / max(len(ends), 1)


def overload():
    logging.getLogger("intentrouter.agents").setLevel(logging.ERROR)  # each refusal is a warning
    with ExitStack() as stack:
        one, two, three = (stack.enter_context(folder()) for _ in range(3))
        server = HttpRig(one)
        server.command += ["--threads=1"]
        worker = CeleryRig(three, stack.enter_context(Redis(two)), "q", "--concurrency=1")
        rigs = {"HTTP": stack.enter_context(server), "Celery": stack.enter_context(worker)}
        for name, rig in {"Process": ProcessRig(), **rigs}.items():
            with Router(rig.agents("doer"), max_workers=128) as router:
                alone, crowded = (1000 * seconds_per_success(router, n) for n in (1, 40))
            report(
                f"{name}: a success with 40 callers, with 1",
                crowded,
                alone,
                at_least=0.8,
                unit="ms",
            )


def main():
    process()
    http()
    celery()
    two_workers()
    overload()


if __name__ == "__main__":
    main()
