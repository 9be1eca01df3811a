"""Agents that follow a script, a clock, and a Redis server of the tests' own."""

import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from redis import Redis as Client

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    Capability,
    ErrorInfo,
    IntentContext,
    TokenUsage,
)

PATIENCE = 60
DOWN = ErrorInfo("DOWN", "The provider is down.", retryable=True)
LOST = ErrorInfo("TRANSPORT_ERROR", "No answer.", may_have_run=True, details={"sent": True})


def throttled(seconds):
    return ErrorInfo("THROTTLED", "429", retryable=True, details={"retry_after": seconds})


def tenant(name):
    return IntentContext(tenant_id=name)


def code(response):
    return response.error.code if response.error else "ok"


def codes(response):
    return [code(each) for each in response.walk()]


def send(router, name=None, intent="llm.chat", **options):
    return code(router.send(intent, context=tenant(name), **options))


def spends(tokens, then="hi"):
    def step(env, context):
        context.add_usage(TokenUsage(output_tokens=tokens))
        return then(env, context) if callable(then) else then

    return step


class Scripted(BaseAgent):
    """Takes one step of its script for each call, and repeats the last.

    A step is an answer, an `ErrorInfo`, an exception, or a function that gives one.
    """

    def __init__(self, *script, name="primary", intents=("llm.chat",), effects=None, **definition):
        capabilities = [Capability(each, effects=effects) for each in intents]
        super().__init__(AgentDefinition(name, capabilities, **definition))
        self.script = list(script)
        self.calls = []

    def handle_intent(self, env):
        self.calls.append(time.perf_counter())
        step = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        step = step(env, self.context) if callable(step) else step
        if isinstance(step, Exception):
            raise step
        if isinstance(step, AgentResponse):
            return step
        return (AgentResponse.failure if isinstance(step, ErrorInfo) else AgentResponse.success)(
            step
        )


def proxy_of(peer):
    return Scripted(lambda env, context: context.adopt(peer.route(context.forward())))


class Gate:
    """A step that holds its calls until it is opened, and then gives `answer`."""

    def __init__(self, answer="late"):
        self.answer = answer
        self.entered = threading.Event()
        self.opened = threading.Event()

    def __call__(self, env, context):
        self.entered.set()
        assert self.opened.wait(PATIENCE)
        return self.answer


def hang(env, context):
    eventually(context.is_stopping)


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


def eventually(condition, patience=PATIENCE):
    limit = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < limit
        time.sleep(0.005)
    return result


def at_once(function, threads=32):
    barrier = threading.Barrier(threads)

    def run(_):
        barrier.wait(PATIENCE)
        return function()

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(run, range(threads)))


class Redis:
    def __init__(self, folder):
        self.path = str(folder / "socket")
        self.url = f"redis+unix://{self.path}"
        self.folder = folder
        self.primary = None

    def start(self, *options):
        command = ["redis-server", "--port", "0", "--unixsocket", self.path, "--save", ""]
        self.process = subprocess.Popen(
            [*command, *options], cwd=self.folder, stdout=subprocess.DEVNULL
        )
        eventually(self._listens)

    def _listens(self):
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(self.path) == 0

    def command(self, *words):
        with Client(unix_socket_path=self.path) as client:
            return client.execute_command(*words)

    def break_down(self, how):
        if how == "killed":
            self.kill()
        elif how == "stalled":
            self.process.send_signal(signal.SIGSTOP)
        elif how == "full":
            self.command("CONFIG", "SET", "maxmemory", 1)
        else:  # a replica, of a primary that never answers
            self.primary = socket.create_server(("127.0.0.1", 0))
            self.command("REPLICAOF", *self.primary.getsockname())

    def recover(self, how):
        if how == "killed":
            self.start()
        elif how == "stalled":
            self.process.send_signal(signal.SIGCONT)
        elif how == "full":
            self.command("CONFIG", "SET", "maxmemory", 0)
        else:
            self.command("REPLICAOF", "NO", "ONE")

    def kill(self):
        self.process.kill()
        self.process.wait()
        if self.primary:
            self.primary.close()
