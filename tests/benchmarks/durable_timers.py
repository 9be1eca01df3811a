"""The part `timers` of durable.py."""

import gc
import random
import threading
import time
import tracemalloc
from datetime import UTC, datetime, timedelta
from statistics import median

from durable_stores import Postgres, eventually, sql
from rounds import best_of, report

from intentrouter import Router, agent
from intentrouter_durable import Durable, sleep

FEW, MANY, SENT, TIMED = 100, 100_000, 1000, 100
_IDS = {
    "durable_requests": ("id", "request_id"),
    "durable_steps": ("request",),
    "durable_attempts": ("request",),
    "durable_questions": ("request", "id"),
}
woken = []  # how many seconds late


@agent("alarm", effects="repeatable")
def alarm(env, context):
    sleep(context, datetime.fromtimestamp(env.payload, UTC))
    woken.append(time.time() - env.payload)


def set_alarm(router, key, after=timedelta(days=30)):
    at = time.time() + after.total_seconds()
    response = router.send("alarm", at, headers={"Idempotency-Key": key})
    assert response.error.code == "REQUEST_WAITING"


def router_on(store, **settings):
    return Router([alarm], plugins=[Durable(store, **settings)])


def columns(store, table):
    query = f"SELECT name FROM pragma_table_info('{table}')"
    if "://" in store:
        query = f"""SELECT column_name FROM information_schema.columns
            WHERE table_name = '{table}' AND table_schema = current_schema()"""
    return [name for (name,) in sql(store, query)]


def with_sleepers(store, count):
    """One request is sent and then copied, which is quicker than sending them all."""
    with router_on(store) as router:
        set_alarm(router, "first")
    for table, ids in _IDS.items():
        names = columns(store, table)
        values = [f"n || '-' || {name}" if name in ids else name for name in names]
        sql(
            store,
            f"""WITH RECURSIVE copies(n) AS (
                SELECT 2 UNION ALL SELECT n + 1 FROM copies WHERE n < {count}
            ) INSERT INTO {table} ({", ".join(names)})
            SELECT {", ".join(values)} FROM copies, {table}""",
        )
    asleep = "SELECT count(*) FROM durable_requests WHERE due AND status = 'waiting'"
    assert sql(store, asleep) == [(count,)]
    return store


def idle_rounds(name, few, many):
    """By the wall clock, since PostgreSQL does its share in another process."""
    with router_on(few) as small, router_on(many) as large:
        cases = {
            FEW: lambda: small.find_plugin(Durable).recover() == [],
            MANY: lambda: large.find_plugin(Durable).recover() == [],
        }
        best = best_of(cases, calls=10, rounds=200)
    report(f"{name}: an idle round, {MANY:,} asleep / {FEW}", best[MANY], best[FEW], at_most=1.2)


def held_by_a_watcher(store):
    """The threads and the kB of a process that watches the store and has sent more sleepers."""
    gc.collect()
    threads = threading.active_count()
    tracemalloc.start()
    with router_on(store, watch=True, synchronous="normal") as router:
        sizes = []
        for numbers in (range(10), range(10, 10 + SENT)):
            for number in numbers:
                set_alarm(router, f"more-{number}")
            time.sleep(1)
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0] / 1000)
        tracemalloc.stop()
        return f"{threading.active_count() - threads} threads, {sizes[0]:.0f} and {sizes[1]:.0f} kB"


def lateness(store):
    woken.clear()
    with router_on(store, watch=True) as router:
        for number in range(TIMED):
            set_alarm(router, f"timed-{number}", timedelta(seconds=random.uniform(5, 25)))
        eventually(lambda: len(woken) == TIMED)
    verdict = "met" if 0 <= min(woken) <= max(woken) < 1 else "MISSED"
    return f"{median(woken):.2f} s late, at worst {max(woken):.2f} s  within 1 s    {verdict}"


def measure_on(name, few, many):
    idle_rounds(name, with_sleepers(few, FEW), with_sleepers(many, MANY))
    for count, store in ((FEW, few), (MANY, many)):
        print(
            f"  a watcher of {count:,}, before and after {SENT:,} more:", held_by_a_watcher(store)
        )
    print(f"  {TIMED} timers among {MANY:,} fire", lateness(many))


def measure(folder):
    measure_on("SQLite", str(folder / "few.db"), str(folder / "many.db"))
    with Postgres() as server:
        sql(server.url, "ALTER SYSTEM SET fsync = on")
        sql(server.url, "SELECT pg_reload_conf()")
        measure_on("PostgreSQL", server.new_store(), server.new_store())
