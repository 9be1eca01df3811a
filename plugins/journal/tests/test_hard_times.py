"""Crashes, crowds, forks, locks and full disks."""

import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from subprocess import PIPE

import pytest

from intentrouter import Router, RoutingOptions, agent
from intentrouter_journal import Journal, JournalError

HANG_GUARD = 60
PRELUDE = f"""
import json, os, resource, signal, sys, threading
from concurrent.futures import ThreadPoolExecutor
from intentrouter import Router, agent
from intentrouter_journal import Journal

@agent("echo")
def echo(env):
    return env.payload

signal.alarm({HANG_GUARD})
journal = Journal(sys.argv[1], lock_timeout=30)
router = Router([echo], plugins=[journal])
"""


@contextmanager
def program(file, body):
    command = [sys.executable, "-c", PRELUDE + body, file]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def result_of(process):
    out, err = process.communicate(timeout=HANG_GUARD)
    assert process.returncode == 0, err
    return json.loads(out), err


def finished(file):
    return [each["traceId"] for each in file.json("list", "--outcome", "ok", "--limit", 10**6)]


FLAT_OUT = """
hanging = threading.Event()

@agent("hang")
def hang(env):
    hanging.set()
    threading.Event().wait()

def flat_out():
    while True:
        os.write(1, router.send("echo").metadata.trace_id.encode() + b"\\n")

router.register(hang)
threading.Thread(target=router.send, args=["hang"]).start()
hanging.wait()
for _ in range(3):
    threading.Thread(target=flat_out).start()
"""


@pytest.mark.parametrize("before_the_kill", [1, 300, 2500])
def test_kill_9_loses_no_request_that_had_returned(file, before_the_kill):
    with program(file, FLAT_OUT) as process:
        returned = [process.stdout.readline().strip() for _ in range(before_the_kill)]
        process.send_signal(signal.SIGKILL)
        returned += process.stdout.read().split()
    assert set(returned) <= set(finished(file))
    assert "hang" in [each["intent"] for each in file.json("list", "--unfinished")]
    assert file.sql("PRAGMA integrity_check") == [("ok",)]


CROWD = """
def work(_):
    return [router.send("echo").metadata.trace_id for _ in range(100)]

print(flush=True)
sys.stdin.readline()
with router, ThreadPoolExecutor(8) as pool:
    print(json.dumps(sum(pool.map(work, range(8)), [])))
"""


def test_four_processes_of_eight_threads_make_and_share_one_file(file):
    with ExitStack() as stack:
        processes = [stack.enter_context(program(file, CROWD)) for _ in range(4)]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            print(file=process.stdin, flush=True)
        results = [result_of(process) for process in processes]
    assert [log for _, log in results] == [""] * 4
    returned = [each for ids, _ in results for each in ids]
    assert len(returned) == len(file.numbers()) == 3200
    assert sorted(finished(file)) == sorted(returned)
    assert file.sql("PRAGMA integrity_check") == [("ok",)]


def test_a_log_that_has_grown_long_is_started_anew(file):
    log = file.path.with_name("journal.db-wal")
    with Router([echo], plugins=[Journal(file)]) as router:
        with closing(sqlite3.connect(file.path)) as reader:
            reader.executescript("BEGIN; SELECT * FROM requests")  # it holds up checkpoints
            while log.stat().st_size < 20_000_000:
                router.send("echo", "x" * 1_000_000)
        for _ in range(20):
            router.send("echo")
        assert log.stat().st_size <= 16 * 1024 * 1024


FORKING = """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside a thread

def keep_routing():
    while not forked.is_set():
        router.send("echo", "parent")

router.send("echo", "parent")
forked, (parent_is_done, tell) = threading.Event(), os.pipe()
thread = threading.Thread(target=keep_routing)
thread.start()
children = []
for _ in range(3):
    if not (child := os.fork()):
        os.close(tell)
        router.send("child.early")
        os.read(parent_is_done, 1)
        router.send("child.late")
        os._exit(journal.failures)
    children.append(child)
forked.set()
thread.join()
router.close()
os.close(tell)
print([journal.failures] + [os.waitpid(child, 0)[1] for child in children])
"""


def test_forked_children_record_before_and_after_their_parent_closes(file):
    with program(file, FORKING) as process:
        assert result_of(process) == ([0, 0, 0, 0], "")
    assert len(file.numbers("--intent", "child.*", "--outcome", "failed")) == 6
    assert file.sql("PRAGMA integrity_check") == [("ok",)]


FULL_DISK = """
with router:
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, before[1]))
    answers = [router.send("echo", n).payload for n in range(40)]
    resource.setrlimit(resource.RLIMIT_FSIZE, before)
    failures, last = journal.failures, router.send("echo").metadata.trace_id
print(json.dumps([answers, failures, last]))
"""


def test_a_disk_that_takes_no_more_changes_no_response_and_recording_resumes(file):
    with program(file, FULL_DISK) as process:
        (answers, failures, last), log = result_of(process)
    assert answers == list(range(40))
    assert 0 < failures == log.count("Check the file, its permissions and the free space")
    assert finished(file)[0] == last
    assert file.sql("PRAGMA integrity_check") == [("ok",)]


@contextmanager
def locked(file):
    with closing(sqlite3.connect(file.path)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        yield connection


@agent("echo")
def echo(env):
    return env.payload


def test_a_locked_file_changes_no_response_and_recording_resumes(file, caplog):
    journal = Journal(file, lock_timeout=0.05)
    with Router([echo], plugins=[journal]) as router:
        with locked(file):
            assert [router.send("echo", n).payload for n in range(3)] == [0, 1, 2]
            with pytest.raises(JournalError, match="is locked"):
                journal.save("echo", {})
        last = router.send("echo").metadata.trace_id
    assert journal.failures == caplog.text.count("is locked by another writer") == 6
    assert finished(file) == [last]


def test_waiting_for_a_lock_does_not_use_up_a_requests_deadline(file):
    @agent("unlock")
    def unlocker(env):
        connection.rollback()

    journal = Journal(file, lock_timeout=HANG_GUARD)
    routes = {"unlock": RoutingOptions(deadline=5)}
    with Router([unlocker], plugins=[journal], routes=routes) as router, locked(file) as connection:
        response = router.send("unlock")
    assert response.ok
    assert (journal.failures, finished(file)) == (1, [response.metadata.trace_id])


FULL_AT_THE_START = """
from intentrouter import AgentDefinition, AgentResponse, BaseAgent

class Counter(BaseAgent):
    definition = AgentDefinition("counter", ["count"])

    def handle_intent(self, env):
        return AgentResponse.success(self.count)

    def on_resume(self, state):
        self.count = state["count"]

journal.save("counter", {"count": 7})
journal.close()
before = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
with Router([echo, Counter()], plugins=[Journal(sys.argv[1])]) as router:
    during = [router.send("echo").ok, router.send("count").error.retryable]
    resource.setrlimit(resource.RLIMIT_FSIZE, before)
    print(json.dumps([*during, router.send("count").payload]))
"""


def test_a_disk_that_is_full_at_the_start_stops_no_agent_for_good(file):
    with program(file, FULL_AT_THE_START) as process:
        assert result_of(process)[0] == [True, True, 7]
    assert len(finished(file)) == 1
