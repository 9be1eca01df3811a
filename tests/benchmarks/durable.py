"""The CPU time of a durable request of five steps, beside DBOS and LangGraph.

All three use SQLite in WAL mode with synchronous=NORMAL. Needs dbos==3.9.0, langgraph==1.3.6 and
langgraph-checkpoint-sqlite==3.1.2, and about 3 GB in the temporary folder.
"""

import gc
import itertools
import os
import sqlite3
import threading
import tracemalloc
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import TypedDict

from rounds import best_of, report

from intentrouter import Router, agent
from intentrouter_durable import Durable

STEPS, STORED, WAITING = 5, 100_000, 10_000


@agent("order")
def order(env, context):
    n = env.payload["n"]
    for _ in range(STEPS):
        n = context.emit_intent("add", {"n": n}).unwrap()
    return n


@agent("add")
def add(env):
    return env.payload["n"] + 1


@agent("ask")
def ask(env, context):
    return context.emit_intent("human.ask", env.payload).unwrap()


def ours(cleanup, path):
    """A function that sends an intent under a new key."""
    plugins = [Durable(path, synchronous="normal")]
    run, keys = os.urandom(4).hex(), itertools.count()
    router = cleanup.enter_context(Router([order, add, ask], plugins=plugins, strict=True))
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


def main():
    for name in [
        name for name in os.environ if name.startswith(("DBOS", "LANGCHAIN", "LANGSMITH"))
    ]:
        del os.environ[name]  # any of them could switch on tracing to a vendor's service
    with TemporaryDirectory() as name, ExitStack() as cleanup:
        folder = Path(name)
        with ExitStack() as filling:
            ours(filling, folder / "large.db")("order")
        store_copies(folder / "large.db")
        small, large = ours(cleanup, folder / "small.db"), ours(cleanup, folder / "large.db")
        threads, held = leave_waiting(large)
        cases = {
            "ours": lambda: small("order").payload == STEPS,
            "large": lambda: large("order").payload == STEPS,
            "dbos": on_dbos(cleanup, folder / "dbos.db"),
            "langgraph": on_langgraph(cleanup, folder / "langgraph.db"),
        }
        best = {
            case: took / 1000 for case, took in best_of(cases, calls=40, clock=process_time).items()
        }
    print("\nDurable requests, in CPU time")
    for peer in ("dbos", "langgraph"):
        report(f"five steps / {peer}", best["ours"], best[peer], at_most=0.5, unit="ms")
    case = f"with {STORED:,} stored, {WAITING:,} waiting / none"
    report(case, best["large"], best["ours"], at_most=1.5, unit="ms")
    print(f"The waiting requests hold {threads} threads and {held / WAITING:.1f} bytes each.")
