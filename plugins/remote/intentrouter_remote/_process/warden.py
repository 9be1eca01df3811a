"""Ending a child's process group when the host is killed, and so cannot do it."""

import os
import subprocess
import sys

# It waits for the end of a pipe that only the host holds open.
_PROGRAM = "import os, sys; os.read(0, 1); os.killpg(int(sys.argv[1]), 9)"

_lifelines: dict["Warden", int] = {}  # the host's end of each pipe


class Warden:
    """A process of its own, since an agent that holds the GIL would stop a thread in the child."""

    def __init__(self, group: int) -> None:
        theirs, _lifelines[self] = os.pipe()
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-ISc", _PROGRAM, str(group)],
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except BaseException:
            os.close(_lifelines.pop(self))
            raise
        finally:
            os.close(theirs)

    def dismiss(self) -> None:
        self._process.kill()
        self._process.wait()
        os.close(_lifelines.pop(self))


def _let_go_in_a_fork() -> None:
    while _lifelines:
        os.close(_lifelines.popitem()[1])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go_in_a_fork)
