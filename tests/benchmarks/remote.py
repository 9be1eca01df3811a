"""A remote call against its transport's bare JSON echo, and two worker processes against one.

Needs the remote plugin with its `test` extra, and `redis-server`.
"""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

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


def main():
    process()
    http()
    celery()
    two_workers()


if __name__ == "__main__":
    main()
