import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent / "support"))

from durable_kit import SUPPORT, App, Script
from durable_stores import PgBouncer, Postgres, pgbouncer_program
from needs import lacking, need_postgres


@pytest.fixture(autouse=True, scope="module")
def _collect_forgotten_tasks():
    """A task logs its exception when it is freed, and Python 3.11 breaks if that is in a parse."""
    yield
    gc.collect()


@pytest.fixture(scope="session")
def postgres():
    need_postgres("psycopg_pool", "durable[postgres]")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PG")]:
            patch.delenv(name)  # they would fill in what the tests' URLs leave out
        with Postgres() as server:
            yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    if pgbouncer_program() is None:
        lacking("PgBouncer is not installed. On Debian: apt-get install pgbouncer")
    with PgBouncer(postgres) as pooler:
        yield pooler


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "state.db")
    return request.getfixturevalue(request.param).new_store()


@pytest.fixture
def start(store):
    """Starts an application on the store. Each call stands for another process or a later one."""
    with ExitStack() as apps:

        def start(*agents, **settings):
            agents = [each.agent if isinstance(each, Script) else each for each in agents]
            app = App(store, *agents, **settings)
            apps.callback(app.router.close, timeout=1)
            return app

        yield start


@pytest.fixture
def meanwhile():
    """Runs a call on another thread, and gives its future."""
    with ThreadPoolExecutor(4) as pool:
        yield pool.submit


@pytest.fixture
def desk(store, tmp_path, monkeypatch):
    """Makes the test's folder and store those of `durable_desk`, here and in child processes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DESK_STORE", store)
    monkeypatch.setenv("PYTHONPATH", str(SUPPORT), prepend=os.pathsep)
