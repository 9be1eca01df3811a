"""Real stores for the tests: a SQLite file, or a schema on a PostgreSQL server of their own."""

import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

PATIENCE = 60


def eventually(probe):
    """What `probe` returns, once that is true."""
    give_up = time.monotonic() + PATIENCE
    while not (found := probe()):
        assert time.monotonic() < give_up, "It never happened."
        time.sleep(0.01)
    return found


def unused_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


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


def postgres_programs():
    """Debian keeps the server's programs off the PATH."""
    found = shutil.which("pg_ctl") or max(
        Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=""
    )
    return Path(found).parent if found else None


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


class Postgres:
    def __init__(self):
        self.port = unused_port()
        self.url = f"postgresql://tester@127.0.0.1:{self.port}/postgres"
        self._schemas = 0

    def __enter__(self):
        # The server refuses to run as root, and another user cannot enter pytest's folders.
        self._user = "nobody" if os.geteuid() == 0 else None
        self._folder = Path(tempfile.mkdtemp(prefix="durable-postgres-"))
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--username=tester", "--auth=trust", "--no-sync", "--encoding=UTF8")
        with (self._folder / "data" / "postgresql.conf").open("a") as settings:
            settings.write(
                f"listen_addresses = '127.0.0.1'\nport = {self.port}\n"
                "unix_socket_directories = ''\nfsync = off\n"
            )
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log=log")

    def stop(self):
        """With no checkpoint, as in a crash."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def processes(self):
        import psutil

        pid = int((self._folder / "data" / "postmaster.pid").read_text().split()[0])
        return [psutil.Process(pid), *psutil.Process(pid).children()]

    def new_store(self):
        self._schemas += 1
        sql(self.url, f"CREATE SCHEMA store_{self._schemas}")
        return f"{self.url}?options=-csearch_path%3Dstore_{self._schemas}"

    def _run(self, program, *arguments):
        done = subprocess.run(
            [postgres_programs() / program, *arguments],
            cwd=self._folder,
            env={"PGDATA": str(self._folder / "data"), "LC_ALL": "C"},
            user=self._user,
            capture_output=True,
            text=True,
            timeout=PATIENCE * 2,
        )
        assert done.returncode == 0, done.stdout + done.stderr
