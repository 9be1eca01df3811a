import sys
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from intentrouter import Router
from intentrouter_chat import Conversation
from intentrouter_text import TextRouter

sys.path.insert(0, str(Path(__file__).with_name("support")))

import postgres_server
from chat_shop import Person, shop
from needs import need_postgres


@pytest.fixture
def done():
    return []


@pytest.fixture
def start(done):
    """Starts the shop with more agents and plugins, and gives a person who talks to it."""
    with ExitStack() as routers:

        def start(*agents, plugins=(), alone=False, **settings):
            plugins = [*plugins, TextRouter(model=None), Conversation(**settings)]
            router = Router([*([] if alone else shop(done)), *agents], plugins=plugins)
            return Person(routers.enter_context(router))

        yield start


@pytest.fixture
def say(start):
    return start()


@pytest.fixture(scope="session")
def postgres_port():
    need_postgres("psycopg_pool", "chat[postgres]")
    with postgres_server.Server() as server:
        yield server.port


@pytest.fixture
def postgres(postgres_port):
    """The URL of an empty database."""
    import psycopg

    server, name = f"postgresql://tester@127.0.0.1:{postgres_port}", f"d{uuid.uuid4().hex}"
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server}/{name}"


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    return str(tmp_path / "chat.db") if request.param == "sqlite" else None
