import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent / "support"))
sys.path.insert(0, str(Path(__file__).parents[3] / "tests" / "support"))

import postgres_server
from transactions_hosts import Database, DjangoHost, SQLAlchemyHost


@pytest.fixture(scope="session")
def postgres_port():
    lacking = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    if postgres_server.programs() is None:
        lacking("The PostgreSQL server is not installed. On Debian: apt-get install postgresql")
    if find_spec("psycopg") is None:
        lacking("psycopg is not installed: pip install './plugins/transactions[test]'")
    with postgres_server.server() as port:
        yield port


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path, monkeypatch):
    if request.param == "sqlite":
        database = Database(path=tmp_path / "shop.db")
    else:
        for name in [name for name in os.environ if name.startswith("PG")]:
            monkeypatch.delenv(name)  # they would fill in what the tests' addresses leave out
        database = Database(port=request.getfixturevalue("postgres_port"))
    yield database
    database.connection.close()


@pytest.fixture(params=["django", "sqlalchemy"])
def host(request, database):
    return request.getfixturevalue(f"{request.param}_host")


@pytest.fixture
def django_host(database):
    host = DjangoHost(database)
    with host.stack:
        yield host


@pytest.fixture
def sqlalchemy_host(database):
    host = SQLAlchemyHost(database)
    with host.stack:
        yield host
