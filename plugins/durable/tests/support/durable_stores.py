"""Real stores for the tests: a SQLite file, or a schema on a PostgreSQL server of their own."""

import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

# Here, since child processes and benchmarks import this file without a conftest.
sys.path.insert(0, str(Path(__file__).parents[4] / "tests" / "support"))

from postgres_server import Server, unused_port

PATIENCE = 60


def eventually(probe):
    """What `probe` returns, once that is true."""
    give_up = time.monotonic() + PATIENCE
    while not (found := probe()):
        assert time.monotonic() < give_up, "It never happened."
        time.sleep(0.01)
    return found


def sql(store, statement):
    """Run a statement behind the plugin's back, and return its rows."""
    if "://" not in store:
        with closing(sqlite3.connect(store, timeout=PATIENCE, isolation_level=None)) as connection:
            return connection.execute(statement).fetchall()
    import psycopg

    with psycopg.connect(store, autocommit=True, prepare_threshold=None) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


def let_leases_end(store):
    """As waiting would, without a lease so short that a busy machine could overrun it."""
    sql(store, "UPDATE durable_requests SET lease_until = 0")


def let_back_offs_end(store):
    sql(store, "UPDATE durable_requests SET due_at = 0")


class PgBouncer:
    """In transaction mode, so that one client's statements go to any of the server's sessions."""

    def __init__(self, postgres):
        self._postgres = postgres
        self._port = unused_port()

    def __enter__(self):
        sql(self._postgres.url, "CREATE DATABASE pooled")
        self._folder = Path(tempfile.mkdtemp(prefix="durable-pgbouncer-"))
        self._folder.chmod(0o755)
        (self._folder / "pgbouncer.ini").write_text(
            f"[databases]\npooled = host=127.0.0.1 port={self._postgres.port} user=tester\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self._port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 4\n"
            "server_round_robin = 1\nserver_login_retry = 0\n"
        )
        self._process = subprocess.Popen(
            [pgbouncer_program(), "--quiet", "pgbouncer.ini"],
            cwd=self._folder,
            user="nobody" if os.geteuid() == 0 else None,
        )
        eventually(self._listens)
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)

    def new_store(self):
        """It passes no search_path on, so each store takes the place of the last."""
        direct = self._postgres.url.removesuffix("postgres") + "pooled"
        sql(direct, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        return f"postgresql://tester@127.0.0.1:{self._port}/pooled"

    def _listens(self):
        assert self._process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0


def pgbouncer_program():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


class Postgres(Server):
    _schemas = 0

    def new_store(self):
        self._schemas += 1
        sql(self.url, f"CREATE SCHEMA store_{self._schemas}")
        return f"{self.url}?options=-csearch_path%3Dstore_{self._schemas}"
