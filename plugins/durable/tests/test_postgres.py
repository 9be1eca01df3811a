"""PostgreSQL as it is really set up, and as it really fails."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import psutil
import pytest
from durable_kit import App, Gate, Script, code, on_postgres
from durable_stores import PATIENCE, eventually, sql

from intentrouter_durable._storage import database

pytestmark = on_postgres

OURS = "FROM pg_stat_activity WHERE application_name = 'counted'"


def app_on(apps, store, *scripts, **settings):
    app = App(store, *(each.agent for each in scripts), **settings)
    apps.callback(app.router.close)
    return app


@pytest.fixture
def start_on(store):
    """As `start`, on another address than the test's own store."""
    with ExitStack() as apps:
        yield partial(app_on, apps)


def test_a_connection_string_is_no_file_name(start_on, postgres, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    schema = store.rpartition("%3D")[2]
    address = f"host=127.0.0.1 port={postgres.port} user=tester dbname=postgres"
    start_on(f"{address} options=-csearch_path={schema}", Script("order", 1)).send()

    assert (sql(store, "SELECT key FROM durable_requests"), [*tmp_path.iterdir()]) == ([("k",)], [])


def test_the_tables_are_found_when_another_schema_comes_first(start, start_on, postgres, store):
    order, first = Script("order", 1), postgres.new_store()
    start(order).send()

    assert start_on(f"{first},{store.rpartition('%3D')[2]}", order).send().ok
    assert order.calls == 1


def test_a_database_without_an_encoding_gives_text(start_on, postgres):
    sql(postgres.url, "CREATE DATABASE bytes ENCODING 'SQL_ASCII' TEMPLATE template0")
    app = start_on(postgres.url.removesuffix("postgres") + "bytes", Script("order", 1, 2))

    assert [app.send(key="é").payload for _ in range(2)] == [1, 1]


def test_a_server_that_only_reads_is_left_for_one_that_writes(start_on, postgres, caplog):
    sql(postgres.url, "CREATE DATABASE standby")
    sql(postgres.url, "ALTER DATABASE standby SET default_transaction_read_only = on")
    app = start_on(postgres.url.removesuffix("postgres") + "standby", Script("order", 1))

    assert code(app.send()) == "STORE_ERROR"
    assert "Cannot use the PostgreSQL database 'standby'" in caplog.text
    sql(postgres.url, "ALTER DATABASE standby RESET default_transaction_read_only")
    assert app.send().ok


def test_many_threads_share_few_connections_also_when_those_drop(start_on, store):
    def send(key):
        together.wait(PATIENCE)
        return app.send(key=key)

    def count(context):
        with counting:
            return monitor.execute(f"SELECT count(*) {OURS}").fetchone()[0]

    import psycopg

    together, counting = threading.Barrier(40), threading.Lock()
    app = start_on(f"{store}&application_name=counted", Script("order", count))
    with ThreadPoolExecutor(40) as pool, psycopg.connect(store, autocommit=True) as monitor:
        for burst in "ab":
            counts = [each.unwrap() for each in pool.map(send, [f"{burst}{n}" for n in range(40)])]
            assert 1 <= max(counts) <= 10
            monitor.execute(f"SELECT pg_terminate_backend(pid, 10000) {OURS}")


def test_nothing_is_left_in_a_session_that_pgbouncer_lends_to_others(start_on, pgbouncer):
    pooled = pgbouncer.new_store()
    app = start_on(pooled, order := Script("order", 1))
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda key: app.send(key=str(key)).ok, range(40)))
    left = """SELECT current_setting('synchronous_commit'), current_setting('lock_timeout'),
        (SELECT count(*) FROM pg_prepared_statements)"""

    assert ({sql(pooled, left)[0] for _ in range(8)}, order.calls) == ({("on", "0", 0)}, 40)


@contextmanager
def stalled(postgres):
    processes = postgres.processes()
    try:
        for each in processes:
            with suppress(psutil.NoSuchProcess):
                each.suspend()
        yield
    finally:
        for each in processes:
            with suppress(psutil.NoSuchProcess):
                each.resume()


def test_a_stalled_server_ends_a_request_by_its_deadline_and_lets_close_return(
    start, postgres, meanwhile, monkeypatch
):
    monkeypatch.setattr(database, "LONGEST_SILENCE", 3600)  # so that only the deadline ends it
    app = start(Script("order", 1))
    app.send(key="warm")
    with stalled(postgres):
        assert code(meanwhile(app.send, deadline=0.5).result(PATIENCE)) == "STORE_ERROR"
        meanwhile(app.router.close, timeout=1).result(PATIENCE)


def test_leases_are_renewed_while_requests_hold_every_connection_and_a_row(start, store, meanwhile):
    def lease_until():
        return sql(store, "SELECT lease_until FROM durable_requests WHERE key = 'k'")

    import psycopg

    gate = Gate()
    app = start(Script("order", gate), lease=4)
    running = [meanwhile(app.send, key=key) for key in ("k", "locked")]
    eventually(
        lambda: gate.reached.is_set() and len(sql(store, "SELECT 1 FROM durable_steps")) == 2
    )
    with psycopg.connect(store) as other, ThreadPoolExecutor(10) as pool:
        other.execute("SELECT 1 FROM durable_requests WHERE key = 'locked' FOR UPDATE")
        for _ in range(10):
            pool.submit(app.send, key="locked")
        blocked = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
        eventually(lambda: len(sql(store, blocked)) >= 8)
        before = lease_until()
        eventually(lambda: lease_until() > before)
        assert len(sql(store, blocked)) >= 8
        other.rollback()
    gate.open()

    assert running[0].result().ok
