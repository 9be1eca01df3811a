import io
import os
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest

from intentrouter.plugin_kit.postgres import PostgreSQLDatabase

needs_driver = pytest.mark.skipif(not find_spec("psycopg"), reason="pip install 'psycopg[binary]'")


class Notes(PostgreSQLDatabase):
    """It never connects. The plugins that keep a store test that."""

    def __init__(self, address="postgresql://127.0.0.1/notes"):
        super().__init__("notes", address, 2)
        self.opened = []

    def open_pool(self, parameters):
        self.opened.append(parameters)
        return io.StringIO()


def test_the_module_imports_without_the_driver():
    script = "import sys; sys.modules['psycopg'] = None; import intentrouter.plugin_kit.postgres"

    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@needs_driver
def test_an_address_may_set_its_own_time_limit_but_no_encoding():
    notes = Notes("host=127.0.0.1 dbname=shop connect_timeout=7 client_encoding=latin1")
    notes.pool()

    [given] = notes.opened
    assert (given["connect_timeout"], given["tcp_user_timeout"]) == ("7", 2000)
    assert given["client_encoding"] == "utf8"
    assert notes.name == "PostgreSQL database 'shop'"


@needs_driver
def test_a_bad_address_is_refused_without_its_password():
    address = "postgresql://app:s3cret%@127.0.0.1/app"

    with pytest.raises(ValueError, match="notes is no valid URL") as refusal:
        Notes(address)

    assert "s3cret" not in "".join(traceback.format_exception(refusal.value))


@needs_driver
def test_threads_share_one_pool_until_it_is_closed():
    notes = Notes()
    assert notes.opened == []

    with ThreadPoolExecutor(8) as threads:
        [pool] = set(threads.map(lambda _: notes.pool(), range(50)))
    notes.close()

    assert pool.closed
    assert not notes.pool().closed


@needs_driver
def test_another_process_neither_uses_nor_closes_its_parents_pool(monkeypatch):
    notes, child = Notes(), os.getpid() + 1
    parents = notes.pool()
    monkeypatch.setattr(os, "getpid", lambda: child)

    notes.close()

    assert notes.pool() is not parents
    assert not parents.closed
