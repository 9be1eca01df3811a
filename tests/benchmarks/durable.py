"""Durable requests: `python tests/benchmarks/durable.py [PART]...`, or all of these.

cost   five steps beside LangGraph and DBOS, all on SQLite in WAL mode with synchronous=NORMAL.
       Needs langgraph==1.3.6 and langgraph-checkpoint-sqlite==3.1.2. With dbos==3.9.0, that too.
size   the bytes that an answer takes when it is passed up through many agents.
scale  the cost with many requests stored. Needs about 2 GB in the temporary folder.
timers a watcher beside 100,000 sleeping requests, on each store. Needs what `load` does.
load   up to 512 threads on each store, with default settings, while another process recovers.
       Needs the extra [postgres] and the PostgreSQL server's programs.
"""

import gc
import itertools
import os
import sqlite3
import subprocess
import sys
import threading
import tracemalloc
from collections import Counter
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic, process_time, sleep
from typing import TypedDict

from rounds import best_of, report

from intentrouter import Router, agent
from intentrouter_durable import Durable

STEPS, STORED, WAITING = 5, 100_000, 10_000
THREADS, SECONDS = (1, 8, 64, 512), 5
LONG_PAYMENTS, LONGER_THAN_A_LEASE = 20, 35
SUPPORT = Path(__file__).parents[2] / "plugins" / "durable" / "tests" / "support"


def order(env, context):
    n = env.payload["n"]
    for _ in range(STEPS):
        n = context.emit_intent("add", {"n": n}).unwrap()
    return n


def add(env):
    return env.payload["n"] + 1


@agent("ask")
def ask(env, context):
    return context.emit_intent("human.ask", env.payload).unwrap()


def ours(cleanup, path, effects="once"):
    """A function that sends an intent under a new key."""
    agents = [agent("order", effects=effects)(order), agent("add", effects=effects)(add), ask]
    plugins = [Durable(path, synchronous="normal")]
    run, keys = os.urandom(4).hex(), itertools.count()
    router = cleanup.enter_context(Router(agents, plugins=plugins))
    return lambda intent: router.send(
        intent, {"n": 0}, headers={"Idempotency-Key": f"{run}-{next(keys)}"}
    )


def on_dbos(cleanup, path):
    import sqlalchemy
    from dbos import DBOS, SetWorkflowID

    def configure(connection, record):
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = NORMAL")

    sqlalchemy.event.listen(sqlalchemy.Engine, "connect", configure)
    settings = {"name": "bench", "enable_otlp": False, "log_level": "ERROR"}
    DBOS(config={**settings, "system_database_url": f"sqlite:///{path}"})

    @DBOS.step()
    def step(payload):
        return payload["n"] + 1

    @DBOS.workflow()
    def workflow(payload):
        n = payload["n"]
        for _ in range(STEPS):
            n = step({"n": n})
        return n

    DBOS.launch()
    cleanup.callback(DBOS.destroy)
    keys = itertools.count()

    def case():
        with SetWorkflowID(str(next(keys))):
            return workflow({"n": 0}) == STEPS

    return case


def on_langgraph(cleanup, path):
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import START, StateGraph

    class State(TypedDict):
        n: int

    connection = cleanup.enter_context(closing(sqlite3.connect(path, check_same_thread=False)))
    connection.execute("PRAGMA synchronous = NORMAL")
    names, builder = [f"step{each}" for each in range(STEPS)], StateGraph(State)
    for before, name in itertools.pairwise([START, *names]):
        builder.add_node(name, lambda state: {"n": state["n"] + 1}).add_edge(before, name)
    graph, keys = builder.compile(checkpointer=SqliteSaver(connection)), itertools.count()

    def case():
        config = {"configurable": {"thread_id": str(next(keys))}}
        return graph.invoke({"n": 0}, config, durability="sync")["n"] == STEPS

    return case


def store_copies(path):
    """Copy the one request in the store under random ids, which is quicker than running them."""
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TEMP TABLE copies (new TEXT)")
        ids = sorted(os.urandom(16).hex() for _ in range(STORED - 1))
        connection.executemany("INSERT INTO copies VALUES (?)", zip(ids))
        for table, renamed in (
            ("durable_requests", ("id", "request_id")),
            ("durable_steps", ("request",)),
            ("durable_attempts", ("request",)),
        ):
            names = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
            columns = ", ".join("new" if name in renamed else name for name in names)
            connection.execute(f"CREATE TEMP TABLE original AS SELECT * FROM {table}")
            connection.execute(f"INSERT INTO {table} SELECT {columns} FROM copies, original")
            connection.execute("DROP TABLE original")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def leave_waiting(send):
    """The threads and the bytes that are still held once the requests wait."""
    send("ask")
    gc.collect()
    threads = threading.active_count()
    tracemalloc.start()
    for _ in range(WAITING - 1):
        assert send("ask").error.code == "REQUEST_WAITING"
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return threading.active_count() - threads, held


def milliseconds(cases):
    return {case: it / 1000 for case, it in best_of(cases, calls=40, clock=process_time).items()}


def cost(folder):
    for name in list(os.environ):
        if name.startswith(("DBOS", "LANGCHAIN", "LANGSMITH")):
            del os.environ[name]  # any of them could switch on tracing to a vendor's service
    with ExitStack() as cleanup:
        once = ours(cleanup, folder / "once.db")
        repeatable = ours(cleanup, folder / "repeatable.db", "repeatable")
        cases = {
            "once": lambda: once("order").payload == STEPS,
            "repeatable": lambda: repeatable("order").payload == STEPS,
            "langgraph": on_langgraph(cleanup, folder / "langgraph.db"),
        }
        if find_spec("dbos"):
            cases["dbos"] = on_dbos(cleanup, folder / "dbos.db")
        best = milliseconds(cases)
    for effects, at_most in (("once", 0.5), ("repeatable", 0.33)):
        case = f"five {effects} steps / langgraph, in CPU time"
        report(case, best[effects], best["langgraph"], at_most=at_most, unit="ms")
    if "dbos" in best:
        report("five once steps / dbos", best["once"], best["dbos"], at_most=0.5, unit="ms")


def size(folder):
    @agent("pass")
    def pass_up(env, context):
        return context.emit_intent("pass", env.payload - 1).unwrap() if env.payload else "x" * 10**5

    def megabytes(depth):
        path = folder / f"{depth}.db"
        with Router([pass_up], plugins=[Durable(path)]) as router:
            router.send("pass", depth - 1, headers={"Idempotency-Key": "k"}).unwrap()
        return path.stat().st_size / 1e6

    report(
        "a 100 kB answer through 30 agents / 3", megabytes(30), megabytes(3), at_most=15, unit="MB"
    )


def scale(folder):
    with ExitStack() as cleanup:
        with ExitStack() as filling:
            ours(filling, folder / "large.db")("order")
        store_copies(folder / "large.db")
        small, large = ours(cleanup, folder / "small.db"), ours(cleanup, folder / "large.db")
        threads, held = leave_waiting(large)
        best = milliseconds(
            {
                "small": lambda: small("order").payload == STEPS,
                "large": lambda: large("order").payload == STEPS,
            }
        )
    case = f"with {STORED:,} stored, {WAITING:,} waiting / none"
    report(case, best["large"], best["small"], at_most=1.5, unit="ms")
    print(f"The waiting requests hold {threads} threads and {held / WAITING:.1f} bytes each.")


def busy_router(store, diary):
    """Each start of a step is a line in the diary, whichever process it is in."""

    @agent("job")
    def job(env, context):
        for number in range(STEPS):
            context.emit_intent("step", number).unwrap()

    @agent("step")
    def step(env):
        os.write(diary, f"{env.metadata.headers['Idempotency-Key']}\n".encode())
        if isinstance(env.payload, dict):
            sleep(env.payload["seconds"])

    return Router([job, step], plugins=[Durable(store)])


def keep_recovering(store, diary):
    with busy_router(store, os.open(diary, os.O_WRONLY | os.O_APPEND)) as router:
        while True:
            router.find_plugin(Durable).recover()
            sleep(0.5)


def crowd(router, threads, seconds, watch, payments=0):
    """The outcomes, and the jobs a second. `payments` of the threads take one slow step."""
    outcomes, jobs, run = [], [], os.urandom(4).hex()
    together = threading.Barrier(threads + 1)

    def work(number):
        together.wait()
        until = monotonic() + seconds
        intent, payload = ("step", {"seconds": seconds}) if number < payments else ("job", None)
        for count in itertools.takewhile(lambda _: monotonic() < until, itertools.count()):
            headers = {"Idempotency-Key": f"{run}-{number}-{count}"}
            error = router.send(intent, payload, headers=headers).error
            outcomes.append(error.message if error else "ok")
            if intent == "job":
                jobs.append(monotonic())

    workers = [threading.Thread(target=work, args=[number]) for number in range(threads)]
    for worker in workers:
        worker.start()
    together.wait()
    began = monotonic()
    while any(worker.is_alive() for worker in workers):
        watch()
        sleep(0.2)
    return Counter(outcomes), len(jobs) / (max(jobs) - began)


def load_on(name, store, folder, count_connections):
    path, connections, rates, outcomes = folder / f"{name}.diary", [], {}, Counter()

    def watch():
        connections.append(count_connections())

    with ExitStack() as cleanup:
        diary = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        cleanup.callback(os.close, diary)
        router = cleanup.enter_context(busy_router(store, diary))
        elsewhere = store.replace("application_name=busy", "application_name=recoverer")
        command = [sys.executable, __file__, "--recover", elsewhere, path]
        recoverer = cleanup.enter_context(subprocess.Popen(command))
        cleanup.callback(recoverer.kill)
        ended, _ = crowd(router, THREADS[-1], LONGER_THAN_A_LEASE, watch, LONG_PAYMENTS)
        outcomes += ended
        for threads in THREADS:
            ended, rates[threads] = crowd(router, threads, SECONDS, watch)
            outcomes += ended
        assert recoverer.poll() is None
    twice = sum(count > 1 for count in Counter(path.read_text().split()).values())
    print(f"{name}: {dict(outcomes)}, {twice} steps started twice, {max(connections)} connections")
    print("  requests a second, by threads:", {each: round(rates[each]) for each in rates})
    most = rates.pop(THREADS[-1])
    case = f"  a request with {THREADS[-1]} threads / at best with fewer"
    report(case, 1000 / most, 1000 / max(rates.values()), at_most=1.25, unit="ms")


def load(folder):
    sys.path.insert(0, str(SUPPORT))
    from durable_stores import Postgres, sql

    load_on("SQLite", str(folder / "busy.db"), folder, lambda: 1)
    with Postgres() as server:
        sql(server.url, "ALTER SYSTEM SET fsync = on")
        sql(server.url, "SELECT pg_reload_conf()")
        ours_now = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'busy'"
        store = f"{server.url}?application_name=busy"
        load_on("PostgreSQL", store, folder, lambda: sql(server.url, ours_now)[0][0])


def timers(folder):
    sys.path.insert(0, str(SUPPORT))
    import durable_timers

    durable_timers.measure(folder)


PARTS = {part.__name__: part for part in (cost, size, scale, timers, load)}


def main(*parts):
    print("\nDurable requests")
    for part in parts or PARTS:
        with TemporaryDirectory() as folder:
            PARTS[part](Path(folder))
    print("Load average: {:.1f}, {:.1f}, {:.1f}".format(*os.getloadavg()))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--recover"]:
        keep_recovering(*sys.argv[2:])
    main(*sys.argv[1:])
