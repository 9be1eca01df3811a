"""Opening a store: a new one, an earlier or later one, a foreign one, and one that is not there."""

import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from durable_desk import AGENTS, make_router, payments
from durable_kit import KEY, App, Gate, Script, code, emits, on_every_store, on_sqlite
from durable_split import split
from durable_stores import eventually, sql, unused_port

from intentrouter import IntentContext, Router
from intentrouter_durable import Durable, DurableError
from intentrouter_durable._durable import store_of
from intentrouter_durable._storage import pruning, schema
from intentrouter_durable._storage.pruning import prune

SCHEMA_1 = Path(__file__).parent / "fixtures" / "schema-1.sql"


def load(store, script):
    for statement in script.read_text("utf-8").split(";\n"):
        sql(store, statement)


def assert_refused(app, order, reason, caplog):
    error = app.send().error

    assert (error.code, error.retryable, order.calls) == ("STORE_ERROR", True, 0)
    assert reason in caplog.text
    with pytest.raises(DurableError, match=reason):
        app.durable.questions()
    assert app.router.send("order").ok


@pytest.mark.usefixtures("desk")
def test_a_store_of_schema_1_is_taken_up_where_it_was_left(store):
    """The fixture pins the tables, the stored JSON, and how ids and keys are derived."""
    load(store, SCHEMA_1)
    with make_router() as router:
        durable, acme = router.find_plugin(Durable), IntentContext(tenant_id="acme")
        paid = router.send("order.refund", {"amount": 5}, headers={KEY: "paid"}, context=acme)
        [recovered], [question] = durable.recover(), durable.questions("acme")
        answered = durable.answer(question.id, True)

    assert (paid.payload, paid.metadata.extra) == ({"refunded": 5}, {"replayed": True})
    assert [each.metadata.agent for each in paid.walk()] == ["refund", "cache", "database", "pay"]
    assert (recovered.payload, answered.payload) == ({"refunded": 7}, {"refunded": 500})
    assert payments() == ["93eac1170e23135c05609e5d04bbb863", "42cda497cbac95a6cabf22c5bc481cd5"]


@pytest.fixture
def of_release_1_1(store, desk):
    """A router on a store that has a request of each kind, under the key that names it."""
    load(store, SCHEMA_1.with_name("release-1.1.sql"))
    with Router([*AGENTS, split], plugins=[Durable(store, synchronous="normal")]) as router:
        yield router


def resend(router, key, amount, **context):
    context = IntentContext(tenant_id="acme", **context)
    return router.send("order.refund", {"amount": amount}, headers={KEY: key}, context=context)


@on_every_store
def test_each_request_of_release_1_1_goes_on_with_the_keys_that_it_would_have_had(of_release_1_1):
    router, durable = of_release_1_1, of_release_1_1.find_plugin(Durable)

    assert [each.payload for each in durable.recover()] == [{"refunded": 7}]  # and no other is due
    assert resend(router, "failed", 6).payload == {"refunded": 6}
    assert durable.answer(durable.questions("acme")[0].id, True).payload == {"refunded": 500}
    assert resend(router, "succeeded", 5).metadata.extra["replayed"]
    assert code(resend(router, "cancelled", 600)) == "REQUEST_CANCELLED"
    assert payments() == [  # as release 1.1 went on from the same store
        "93eac1170e23135c05609e5d04bbb863",
        "fb4625d3f4eb9e51c4c399dbb5865401",
        "53ce691b1de7cb27573d43fb26279c5a",
    ]


def test_a_key_of_release_1_1_keeps_its_meaning_when_users_get_ids(of_release_1_1, store):
    def as_ada(key):
        return resend(of_release_1_1, key, 5, user_id="ada", baggage={"new": 1})

    assert as_ada("succeeded").metadata.extra["replayed"]
    assert sum(prune(store_of(of_release_1_1.find_plugin(Durable)), 0)) == 3
    assert (code(as_ada("succeeded")), payments()) == ("KEY_EXPIRED", [])


@on_sqlite
def test_steps_of_release_1_1_may_come_in_any_order(of_release_1_1):
    durable = of_release_1_1.find_plugin(Durable)
    Path("other way round").touch()

    assert (durable.answer(durable.questions(None)[0].id, 1).payload, payments()) == (1, [])


@on_sqlite
def test_a_step_of_release_1_1_counts_as_once(of_release_1_1, start):
    changed = Script("order.refund", emits("order.find"), name="refund", effects="repeatable")
    app = start(changed, Script("order.find", 1, effects="none"))

    assert [code(each) for each in app.durable.recover()] == ["REQUEST_DIVERGED"]


def test_pruning_commits_after_a_large_request(start, store, monkeypatch):
    app = start(Script("order", 1))
    for key in "abc":
        app.send(key=key)
    monkeypatch.setattr(pruning, "_LONGEST_TRANSACTION", 0)  # each takes too long

    assert list(prune(store_of(app.durable), 0)) == [1, 1, 1]


@on_sqlite
def test_a_new_store_has_the_tables_of_a_migrated_one(start, store, tmp_path):
    start().durable.questions()
    load(pinned := str(tmp_path / "pinned.db"), SCHEMA_1)
    App(pinned).durable.questions()
    definitions = "SELECT name, replace(sql, ' ', '') FROM sqlite_master ORDER BY name"

    assert sql(store, definitions) == sql(pinned, definitions)


def test_an_earlier_store_is_migrated_whole_or_not_at_all(start, store, monkeypatch):
    start(Script("order", "paid")).send()
    released, added = schema.MIGRATIONS, "ALTER TABLE durable_requests ADD COLUMN note TEXT"

    monkeypatch.setattr(schema, "MIGRATIONS", [*released, (added, "NONSENSE")])
    assert code(start().send()) == "STORE_ERROR"
    monkeypatch.setattr(schema, "MIGRATIONS", [*released, (added,)])
    assert start().send().payload == "paid"
    assert sql(store, "SELECT version, note FROM durable_schema, durable_requests") == [(3, None)]


def test_a_later_store_is_refused_untouched(start, store, caplog):
    start().durable.questions()
    sql(store, "UPDATE durable_schema SET version = 99")

    assert_refused(
        start(order := Script("order", 1)), order, "Upgrade intentrouter-durable", caplog
    )
    assert sql(store, "SELECT version FROM durable_schema") == [(99,)]
    assert sql(store, "SELECT * FROM durable_requests") == []


@pytest.mark.parametrize("table", ["durable_requests", "durable_schema"])
def test_a_strangers_table_of_the_same_name_is_refused_untouched(start, store, caplog, table):
    sql(store, f"CREATE TABLE {table} (a TEXT, b TEXT)")

    assert_refused(start(order := Script("order", 1)), order, "holds something other", caplog)
    sql(store, "CREATE TABLE durable_steps (free TEXT)")


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
def test_postgres_shares_a_schema_with_the_applications_tables(start, store):
    sql(store, "CREATE TABLE orders (id TEXT)")

    assert start(Script("order", "paid")).send().ok


def another_database(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE orders (id)")


@on_sqlite
@pytest.mark.parametrize(
    "make",
    [
        another_database,
        lambda path: path.write_text("notes\n" * 99),
        lambda path: path.write_text("\n"),
    ],
)
def test_a_foreign_file_is_refused_untouched(start, store, caplog, make):
    def files():
        return {each: (each.read_bytes(), each.stat().st_mode) for each in path.parent.iterdir()}

    make(path := Path(store))
    before = files()

    assert_refused(start(order := Script("order", 1)), order, "holds something other", caplog)
    assert files() == before


@pytest.mark.parametrize(
    ("name", "cause"), [("missing/state.db", "No such"), ("folder", "holds something other")]
)
def test_a_path_that_cannot_be_a_file_is_refused_with_the_cause(tmp_path, caplog, name, cause):
    (tmp_path / "folder").mkdir()
    order = Script("order", 1)

    assert_refused(App(tmp_path / name, order.agent), order, cause, caplog)


@pytest.mark.usefixtures("postgres")
def test_an_unreachable_database_is_an_error_that_keeps_its_password(caplog):
    order = Script("order", 1)
    app = App(f"postgresql://app:s3cret@127.0.0.1:{unused_port()}/app", order.agent)

    assert_refused(app, order, "Connection refused", caplog)
    assert "127.0.0.1" not in app.send().error.message
    assert "s3cret" not in caplog.text
    with pytest.raises(ValueError, match="no valid URL") as refusal:
        Durable("postgresql://app:s3cret%@127.0.0.1/app")
    assert "s3cret" not in str(refusal.value)


@on_sqlite
@pytest.mark.parametrize("exists_empty", [False, True])
def test_only_its_owner_can_read_the_file(start, store, exists_empty):
    if exists_empty:
        Path(store).touch(0o644)
    start(Script("order", 1)).send()

    assert {stat.S_IMODE(each.stat().st_mode) for each in Path(store).parent.iterdir()} == {0o600}


@pytest.mark.parametrize(
    ("setting", "sqlite", "postgres_"), [("full", 2, "on"), ("NORMAL", 1, "off")]
)
def test_synchronous_reaches_the_database(store, start, setting, sqlite, postgres_):
    query = "SHOW synchronous_commit" if "://" in store else "PRAGMA synchronous"
    with start(synchronous=setting).durable._store.database.transaction() as execute:
        assert execute(query) in ([(sqlite,)], [(postgres_,)])


@on_sqlite
def test_a_request_without_a_key_does_no_io(start, store):
    assert start(Script("order", 1)).router.send("order").ok
    assert list(Path(store).parent.iterdir()) == []


def test_a_process_that_runs_requests_prunes_by_itself(start, store):
    app = start(Script("order", "paid"), keep_days=2, lease=2)
    for key, days in (("old", 3), ("recent", 1)):
        eventually(lambda key=key: app.send(key=key).ok)
        age = f"updated_at = updated_at - {days * 86400} WHERE key = '{key}'"
        sql(store, f"UPDATE durable_requests SET {age}")
    eventually(lambda: app.send(key="new").ok)

    eventually(lambda: len(sql(store, "SELECT key FROM durable_requests")) == 2)
    assert app.send(key="recent").metadata.extra["replayed"]


@on_every_store
def test_leases_are_renewed_though_requests_are_kept_for_ever(start, store, meanwhile):
    def lease_ends():
        ends.update(sql(store, "SELECT lease_until FROM durable_requests"))
        return len(ends)

    gate, ends = Gate(), set()
    meanwhile(start(Script("order", gate), keep_days=sys.maxsize, lease=3).send)
    gate.wait()
    try:
        eventually(lambda: lease_ends() >= 3)  # the store is pruned between two renewals
    finally:
        gate.open()


def test_an_idle_plugin_imports_no_driver():
    program = (
        "import sys, intentrouter; intentrouter.Router().load_plugins(['durable']); "
        "print({'sqlite3', 'psycopg', 'click'} & set(sys.modules))"
    )

    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
