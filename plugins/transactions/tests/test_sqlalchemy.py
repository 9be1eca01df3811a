"""What only SQLAlchemy has: the session as a service, and the settings."""

import pytest
import sqlalchemy
from sqlalchemy import orm
from sqlalchemy.orm import Session
from transactions_hosts import Fact

from intentrouter import ConfigError, Intent, PluginError, Router, Topic, agent
from intentrouter_transactions import SQLAlchemyTransactions

ADD = Intent[str, Fact]("fact.add")


@ADD.handler()
def add(name: str, session: Session) -> Fact:
    with session:
        session.add(fact := Fact(name=name))
        session.commit()
    if name == "bad":
        raise ValueError(name)
    return fact


def test_a_handlers_own_commit_and_close_end_nothing(sqlalchemy_host):
    router = sqlalchemy_host.router(add)

    assert not router.send(ADD, "bad").ok
    assert router.call(ADD, "good").name == "good"  # readable, though its session is closed
    assert sqlalchemy_host.rows() == ["good"]
    assert sqlalchemy_host.engine.pool.checkedout() == 0
    assert router.check() == []


def in_a_block(session, name):
    with session.begin():
        session.add(Fact(name=name))


def on_the_connection(session, name):
    connection = session.connection()
    connection.execute(sqlalchemy.insert(Fact).values(name=name))
    connection.commit()


@pytest.mark.parametrize("write", [in_a_block, on_the_connection])
def test_a_handler_that_commits_in_another_usual_way_ends_nothing_either(sqlalchemy_host, write):
    @agent("write")
    def writer(env, context):
        write(context.service(Session), env.payload)
        return context.error("No.") if env.payload == "bad" else None

    router = sqlalchemy_host.router(writer)

    assert router.send("write", "bad").error.message == "No."
    assert router.send("write", "good").ok
    assert sqlalchemy_host.rows() == ["good"]

    with sqlalchemy_host.engine.connect() as connection:
        connection.begin()
        with Session(connection) as session:
            router.call("write", "hosts", services={Session: session})
            session.commit()
        connection.commit()  # the host's own is real again
    assert sqlalchemy_host.rows() == ["good", "hosts"]


def test_a_session_that_a_request_brings_is_committed_by_the_host_alone(sqlalchemy_host):
    router = sqlalchemy_host.router(add)

    with sqlalchemy_host.sessionmaker() as session:
        router.call(ADD, "dropped", services={Session: session})
        session.rollback()
        fact = router.call(ADD, "kept", services={Session: session})
        assert fact in session
        assert sqlalchemy_host.rows() == []
        session.commit()

    assert sqlalchemy_host.rows() == ["kept"]


def test_news_is_dropped_if_the_host_closes_its_session_and_immediate_after_a_commit(
    sqlalchemy_host,
):
    added, heard = Topic[str]("fact.added"), []
    router = sqlalchemy_host.router(agent(added, name="log")(lambda env: heard.append(env.payload)))

    with sqlalchemy_host.sessionmaker() as session:
        session.begin()
        router.notify(added, "dropped", services={Session: session})
        session.close()
        session.commit()
        router.notify(added, "at once", services={Session: session})
        assert heard == ["at once"]


def test_a_bad_row_that_is_never_flushed_by_the_agent_fails_it(sqlalchemy_host):
    @agent("twice")
    def twice(env, context):
        sqlalchemy_host.write("twice")
        context.service(Session).add(Fact(name="twice"))

    router = sqlalchemy_host.router(twice)

    assert "rolled back: IntegrityError" in router.send("twice").error.message
    assert sqlalchemy_host.rows() == []
    assert sqlalchemy_host.engine.pool.checkedout() == 0


def test_a_handler_may_ask_for_the_sessionmakers_own_class():
    class ShopSession(Session):
        pass

    same = Intent[None, bool]("same")

    @same.handler()
    def compare(plain: Session, special: ShopSession) -> bool:
        return plain is special

    plugin = SQLAlchemyTransactions(orm.sessionmaker(class_=ShopSession))
    with Router([compare], plugins=[plugin]) as router:
        assert router.call(same)


def test_a_request_that_brings_no_session_as_its_session_is_told_what_to_bring():
    sessions = orm.sessionmaker()

    with Router([add], plugins=[SQLAlchemyTransactions(sessions)]) as router:
        error = router.send(ADD, "tea", services={Session: orm.scoped_session(sessions)}).error

    assert "brings scoped_session as its Session. Give the session itself" in error.message


def test_an_engine_is_no_sessionmaker():
    with pytest.raises(TypeError, match=r"as in sessionmaker\(engine\), not Engine"):
        SQLAlchemyTransactions(sqlalchemy.create_engine("sqlite://"))


@pytest.mark.parametrize("setting", ["intents", "exclude"])
def test_a_pattern_that_is_one_slip_from_an_intent_is_refused(setting):
    plugin = SQLAlchemyTransactions(orm.sessionmaker(), **{setting: ["fcat.*"]})

    with pytest.raises(ConfigError, match=r"Did you mean 'fact\.\*'"):
        Router([add], plugins=[plugin]).start()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("[plugins.transactions.sqlalchemy]", "needs the key 'sessionmaker'"),
        ("[plugins.transactions.sqlalchemy]\nsessionmaker = 'no_such:thing'", "Cannot import"),
        ("[plugins.transactions.django]\nexclud = []", "Did you mean 'exclude'"),
        ("[plugins.transactions.django]\nintents = []", "intents is empty"),
        ("[plugins.transactions.jango]", "Did you mean 'django'"),
    ],
)
def test_a_wrong_table_says_what_is_wrong(tmp_path, monkeypatch, table, message):
    monkeypatch.syspath_prepend(tmp_path)
    config = tmp_path / "intentrouter.toml"
    config.write_text(f'[router]\nplugins = ["transactions"]\n{table}')

    with pytest.raises(PluginError, match=message):
        Router.from_config(config)
