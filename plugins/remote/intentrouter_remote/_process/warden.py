"""Ending a child's process group when the host is killed, and so cannot do it."""

import os
import subprocess
import sys
import weakref

# It waits for the end of a pipe that only the host holds open.
_PROGRAM = "import os, sys; os.read(0, 1); os.killpg(int(sys.argv[1]), 9)"

_wardens: "weakref.WeakSet[Warden]" = weakref.WeakSet()


class Warden:
    """A process of its own, since an agent that holds the GIL would stop a thread in the child."""

    def __init__(self, group: int) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-ISc", _PROGRAM, str(group)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        _wardens.add(self)

    def dismiss(self) -> None:
        self._process.kill()
        self._process.wait()
        self.let_go()

    def let_go(self) -> None:
        if pipe := self._process.stdin:
            pipe.close()


def _after_fork() -> None:
    for warden in _wardens:
        warden.let_go()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
