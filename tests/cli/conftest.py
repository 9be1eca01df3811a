import fcntl
import json
import logging
import os
import select
import struct
import subprocess
import sys
import termios
import textwrap
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest

from intentrouter.__main__ import main

HANG_GUARD = 60
COMMAND = [sys.executable, "-P", "-m", "intentrouter"]

APP = """
import attrs
from intentrouter import AgentDefinition, AgentResponse, BaseAgent, Router, RoutingOptions, agent

@agent("echo")
def echo(env):
    return env.payload

@agent("refuse")
def refuser(env, context):
    return context.error(env.payload.get("why", "No."), code="REFUSED")

@agent("signup", emits=["mail.send"])
def signup(env, context):
    return context.emit_intent("mail.send").unwrap()

@agent("mail.send", effects="once", node_priority=1)
def smtp(env, context):
    return context.error("The server is down.", code="DOWN")

@agent("mail.*", effects="repeatable")
def post(env):
    return "posted"

@agent("inspect")
def inspector(env):
    return {"tenant": env.context.tenant_id, **attrs.asdict(env.routing)}

@agent("set")
def setter(env):
    return {"tags": {1}}

@agent("crash")
def crasher(env):
    raise LookupError(env.payload["why"])

class Diary(BaseAgent):
    definition = AgentDefinition("diary", ["diary"])

    def handle_intent(self, env):
        return AgentResponse.success()

    def on_start(self):
        open("started", "w").close()

    def on_stop(self, reason):
        open("stopped", "w").close()

def make():
    agents = [echo, refuser, signup, smtp, post, inspector, setter, crasher, Diary()]
    return Router(agents, routes={"mail.*": RoutingOptions(strategy="fallback", deadline=45)})
"""


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The current folder, with `shop.py` in it, and no settings from the tester's shell."""
    monkeypatch.chdir(tmp_path)
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "COLUMNS", "PYTHONUNBUFFERED"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("PYTHONIOENCODING", "utf-8")
    (tmp_path / "shop.py").write_text(APP)
    return tmp_path


@pytest.fixture
def write():
    def write(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")

    return write


@pytest.fixture
def install(folder, write, monkeypatch):
    """Lays out a distribution of one module as pip would, with real entry points."""

    def install(name, source, *, plugin=None, commands=()):
        site = folder / f"site-{name}"
        points = "[intentrouter]\n" + (f"{plugin} = {name}\n" if plugin else "")
        points += "[intentrouter.commands]\n" + "".join(f"{c} = {name}:{c}\n" for c in commands)
        write(site / f"{name}.py", source)
        write(site / f"{name}-2.5.dist-info/METADATA", f"Name: {name}\nVersion: 2.5\n")
        write(site / f"{name}-2.5.dist-info/entry_points.txt", points)
        monkeypatch.syspath_prepend(site)
        monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)

    return install


@pytest.fixture
def cli(folder, capfd):
    """Runs the command in this process, which is quick, and gives back what it took over."""

    def run(*arguments):
        stdout = os.dup(1)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", ["intentrouter", *map(str, arguments)])
            patch.setattr(sys, "stdout", sys.stdout)
            patch.setattr(sys, "path", sys.path.copy())
            patch.setattr(logging, "lastResort", logging.lastResort)
            try:
                status = main()
            finally:
                os.dup2(stdout, 1)
                os.close(stdout)
                _forget_modules(folder)
        return Result(status, *capfd.readouterr())

    return run


def _forget_modules(folder):
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__") if module else "").startswith(str(folder)):
            del sys.modules[name]


@pytest.fixture
def shop(cli):
    return lambda *arguments: cli(*arguments, "--app", "shop:make")


@pytest.fixture
def process():
    """Runs the command as a process of its own."""

    def run(*arguments, stdin=""):
        done = subprocess.run(
            [*COMMAND, *arguments],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            timeout=HANG_GUARD,
        )
        return Result(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture
def spawn():
    """Starts the command, with pipes for the streams that are not given."""
    with ExitStack() as running:

        def spawn(*arguments, **streams):
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            child = subprocess.Popen([*COMMAND, *arguments], text=True, **pipes | streams)
            running.enter_context(child)
            running.callback(child.kill)
            return child

        yield spawn


@pytest.fixture
def on_terminal(spawn):
    """Runs the command on a terminal of 80 columns, and gives all that was sent to it."""

    def run(*arguments, **streams):
        screen, device = os.openpty()
        fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        child = spawn(*arguments, **{"stdout": device, "stderr": device} | streams)
        os.close(device)
        shown = b""
        with open(screen, "rb", buffering=0) as file:
            while select.select([file], [], [], HANG_GUARD)[0]:
                try:
                    chunk = file.read(65536)
                except OSError:  # how Linux says that the other end is closed
                    break
                if not chunk:
                    break
                shown += chunk
        child.wait(HANG_GUARD)
        return shown.decode().replace("\r\n", "\n")

    return run
