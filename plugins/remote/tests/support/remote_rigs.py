"""Real peers on loopback, which can be killed and brought back."""

import gc
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import remote_specimens

from intentrouter_remote import ProcessAgent, celery_agents, http_agents

SUPPORT = Path(__file__).parent
TOKEN = "only-for-these-tests"
PATIENCE = 60


def eventually(probe):
    """What `probe` returns, once that is true."""
    expires = time.monotonic() + PATIENCE
    while not (found := probe()):
        assert time.monotonic() < expires, "It never happened."
        time.sleep(0.02)
    return found


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def pid_in(path):
    return int(eventually(lambda: lines(path))[0])


def is_running(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        os.kill(pid, 0)
        return sys.platform != "linux" or ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    return False


def descriptors():
    gc.collect()
    return len(os.listdir("/dev/fd"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def environment(**extra):
    path = os.pathsep.join(filter(None, [str(SUPPORT), os.environ.get("PYTHONPATH")]))
    kept = {
        key: value
        for key, value in os.environ.items()
        if not key.startswith(("CELERY_", "INTENTROUTER_"))
    }
    return {**kept, "PYTHONPATH": path, **extra}


class Daemon:
    """A program in a process group of its own."""

    process = None

    def __init__(self, folder, command, **variables):
        self.folder, self.command = folder, command
        self.log, self.diary = folder / "log", folder / "diary"
        self.variables = environment(RIG_DIARY=str(self.diary), **variables)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *exception):
        self.kill()

    def start(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                self.command,
                env=self.variables,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        eventually(lambda: self.process.poll() is not None or self.is_up())
        assert self.process.returncode is None, self.log.read_text()

    def kill(self):
        if self.process is not None and self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def terminate(self):
        self.process.terminate()
        return self.process.wait(PATIENCE)


class Redis(Daemon):
    def __init__(self, folder, *more):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        super().__init__(folder, ["redis-server", *options, *more])

    def is_up(self):
        return is_listening(self.port)


class ProcessRig:
    def agents(self, *names, **options):
        """Proxies for those named, and whatever else the host needs for their follow-ups."""
        moved = [ProcessAgent(f"remote_specimens:{name}", **options) for name in names]
        return moved + [each for each in remote_specimens.HELPERS if each.__name__ not in names]


class PeerRig(Daemon):
    def agents(self, *names, **options):
        prefix = options.get("prefix", "")

        def chosen():  # a busy worker may not list them at the first try
            found = self.connect(**options)
            return [each for each in found if each.definition.name.removeprefix(prefix) in names]

        return eventually(chosen)


class HttpRig(PeerRig):
    def __init__(self, folder, source=("--app", "remote_specimens:make_router"), port=None):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        command = [sys.executable, "-m", "intentrouter", "serve", *source, "--port", str(self.port)]
        super().__init__(folder, command, INTENTROUTER_TOKEN=TOKEN)

    def is_up(self):
        return "Serving on" in self.log.read_text()

    def connect(self, **options):
        return http_agents(self.url, token=TOKEN, **options)


class CeleryRig(PeerRig):
    def __init__(self, folder, redis, queue, *options, module="remote_worker"):
        from celery import Celery

        self.redis, self.queue = redis, queue
        self.app = Celery(broker=redis.url, set_as_current=False)
        command = [
            *(sys.executable, "-m", "celery", "-A", module, "worker", "-Q", queue, "-n", queue),
            *("--without-mingle", "--without-gossip", "--without-heartbeat", "--loglevel=INFO"),
            *(options or ["--concurrency=2"]),
        ]
        super().__init__(folder, command, RIG_BROKER=redis.url, C_FORCE_ROOT="1")

    def is_up(self):
        return " ready." in self.log.read_text()

    def connect(self, **options):
        return celery_agents(self.app, queue=self.queue, **options)
