"""A signal handler's exception can land anywhere in the journal's work."""

import subprocess
import sys

HANG_GUARD = 120
STORM = """
import random, signal, sys, threading
from intentrouter_journal import Journal

signal.signal(signal.SIGALRM, lambda *_: sys.exit())
journal = Journal(sys.argv[1], lock_timeout=5)
journal.save("main", {})
for _ in range(1500):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-4))
        while True:
            journal.load("main")
    except SystemExit:
        pass
other = threading.Thread(target=journal.save, args=["other", {}])
other.start()
other.join()
print(journal.load("other"))
"""


def test_an_exit_from_a_signal_handler_leaves_the_file_free_for_other_threads(file):
    command = [sys.executable, "-c", STORM, file]
    assert subprocess.check_output(command, text=True, timeout=HANG_GUARD) == "{}\n"
