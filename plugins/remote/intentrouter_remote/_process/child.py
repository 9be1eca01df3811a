"""One child process, as its parent sees it."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from math import inf
from time import monotonic
from typing import Any, NamedTuple

from intentrouter import LifecycleError, ShutdownReason
from intentrouter.plugin_kit import Lock

from .._proxy import OutOfTime, TransportError
from .channel import Channel, Frame
from .logs import log_here
from .warden import Warden

TICK = 0.05
_STOP_SECONDS = 30
_SECONDS_TO_FINISH_A_START = 1

# Not multiprocessing: it pickles, and runs the parent's script again.
_PROGRAM = (
    "import json, sys; sys.path[:] = json.loads(sys.argv.pop()); "
    "from intentrouter_remote._process.guest import main; main(*map(int, sys.argv[1:]))"
)


class Errand(NamedTuple):
    """A call, and what its caller does for the child meanwhile."""

    message: str
    expires: float
    streamed: bool
    is_cancelled: Callable[[], bool]
    answer: Callable[[Frame], tuple[str, str]]  # gives the kind and the body of a reply


class Gone(Exception):
    """The child had ended before it got the order."""


class Child:
    """One thread at a time holds it and gives orders, while its keeper watches."""

    def __init__(self) -> None:
        with ExitStack() as theirs, ExitStack() as ours:
            ends, channels = [], []
            for _ in range(2):
                near, far = socket.socketpair()
                channels.append(Channel(ours.enter_context(near)))
                ends.append(theirs.enter_context(far).fileno())
            path = json.dumps([each for each in sys.path if isinstance(each, str)])
            self._process = subprocess.Popen(
                [sys.executable, "-Puc", _PROGRAM, *map(str, ends), path],
                stdin=subprocess.DEVNULL,
                stdout=2,  # the parent's standard output may be a protocol
                pass_fds=ends,
                start_new_session=True,  # Ctrl-C is for the parent, which then stops it in order
            )
            ours.callback(self._kill)
            self._warden = Warden(self._process.pid)
            ours.pop_all()
        self._calls, self._side = channels
        self._lock = Lock()
        self._errand: Errand | None = None
        self._number = self._last_cancelled = 0  # of the calls
        self._ended = threading.Event()
        self.timed_out = False
        self.expires = inf
        self.starting = True
        self.retiring = False
        self.has_served = False

    @property
    def ended(self) -> bool:
        return self._ended.is_set()

    def call(self, errand: Errand) -> Frame:
        """Have it handle an envelope."""
        with self._lock:
            self.expires, self._errand = errand.expires, errand
            self._number += 1
        try:
            self._send("stream" if errand.streamed else "call", errand.message, self._number)
            while (frame := self._receive()).kind not in ("done", "failed", "aborted"):
                reply = errand.answer(frame)
                with suppress(OSError):  # the next receive says why
                    self._calls.send(*reply)
        except BaseException:
            self.retiring = True
            self.expires = 0  # it is out of step with its caller
            raise
        finally:
            with self._lock:
                self._errand = None
        self.expires, self.has_served = inf, True
        return frame

    def tell(self, kind: str, value: Any = None) -> Any:
        """Run a step of the lifecycle in it. Raises `LifecycleError` if that fails."""
        try:
            self._send(kind, json.dumps(value))
            frame = self._receive()
        except (Gone, TransportError):
            raise LifecycleError(f"Cannot {kind}: {self.cause_of_death()}.") from None
        if frame.kind == "failed":
            raise LifecycleError(f"In the child process: {json.loads(frame.body)}")
        return json.loads(frame.body)

    def stop(self, reason: ShutdownReason) -> None:
        """Ask it to run `on_stop` and end."""
        self.expires = min(self.expires, monotonic() + _STOP_SECONDS)
        with suppress(OSError):
            self._calls.send("stop", json.dumps(reason.value))

    def hurry(self, seconds_for_a_call: float) -> None:
        """Bound whatever it is doing."""
        allowed = _STOP_SECONDS if self._errand is None else seconds_for_a_call
        allowed = _SECONDS_TO_FINISH_A_START if self.starting else allowed
        self.expires = min(self.expires, monotonic() + allowed)

    def close(self) -> None:
        self._calls.close()

    def _send(self, kind: str, body: str, number: int = 0) -> None:
        try:
            self._calls.send(kind, body, number)
        except OSError:
            raise Gone from None

    def _receive(self) -> Frame:
        try:
            return self._calls.receive()
        except OSError:
            cause = self.cause_of_death()
        raise (OutOfTime if self.timed_out else TransportError)(cause, sent=True)

    def cause_of_death(self) -> str:
        if not self._ended.wait(1):  # it lives on without its channel
            self.expires = 0
            return "its process closed the link to its parent"
        if self.timed_out:
            return "its time ran out, and its process was killed"
        code = self._process.returncode
        how = f"status {code}" if code >= 0 else f"signal {-code}"
        return f"its process ended with {how}"

    def watch(self, save: Callable[[bytes], str], is_stopping: Callable[[], bool]) -> None:
        """Serve the side channel until the child ends, and kill it if its time runs out."""
        try:
            with suppress(OSError, ValueError):  # it has gone, or garbled the channel
                while not self._is_late():
                    if frame := self._side.poll(TICK):
                        self._hear(frame, save)
                    elif self._process.poll() is not None:
                        break
                    if not self.retiring and is_stopping():
                        self._wrap_up()
                    self._pass_on_a_cancellation()
            if not self.timed_out:
                with suppress(subprocess.TimeoutExpired):  # its links close just before it ends
                    self._process.wait(0.5)
        finally:
            self._kill()
            self._warden.dismiss()
            self._side.close()
            self._calls.cut()
            self._ended.set()

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)  # and whatever it has started
        self._process.wait()

    def _is_late(self) -> bool:
        self.timed_out = monotonic() >= self.expires
        return self.timed_out

    def _hear(self, frame: Frame, save: Callable[[bytes], str]) -> None:
        if frame.kind == "log":
            log_here(frame.body)
        elif frame.kind == "save":
            self._side.send("reply", save(frame.body), frame.number)
        else:
            arguments = (frame, self._errand)
            threading.Thread(None, self._answer, "intentrouter-ask", arguments, daemon=True).start()

    def _answer(self, frame: Frame, errand: Errand | None) -> None:
        """For the agent's own threads. The child reads null as "that call is over"."""
        reply = ("reply", "null")
        try:
            reply = errand.answer(frame) if errand else reply
        finally:
            with suppress(OSError):
                self._side.send(*reply, frame.number)

    def _pass_on_a_cancellation(self) -> None:
        with self._lock:
            errand, number = self._errand, self._number
        if errand and number != self._last_cancelled and errand.is_cancelled():
            self._last_cancelled = number
            self._side.send("cancel", number=number)

    def _wrap_up(self) -> None:
        """Let a call under way see `is_stopping()`. The child takes no other after that."""
        with self._lock:
            if self._errand is None:
                return
            self.retiring = True
        self._side.send("wrap_up")
