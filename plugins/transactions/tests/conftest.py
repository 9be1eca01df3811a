import os
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent / "support"))

import postgres_server
from needs import need_postgres
from transactions_hosts import Database, DjangoHost, SQLAlchemyHost


@pytest.fixture(scope="session")
def postgres_port():
    need_postgres("psycopg", "transactions[test]")
    with postgres_server.Server() as server:
        yield server.port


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
