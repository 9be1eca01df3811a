import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from intentrouter import AgentDefinition, AgentResponse, BaseAgent, PluginError, Router, agent
from intentrouter_journal import Journal, JournalError


@agent("echo")
def echo(env):
    return env.payload


def record(file, count=1, **settings):
    with Router([echo], plugins=[Journal(file, **settings)]) as router:
        for _ in range(count):
            router.send("echo")


@pytest.mark.usefixtures("loose_umask")
@pytest.mark.parametrize("touched", [False, True])
def test_the_file_and_its_log_are_for_the_owner_only(file, touched):
    if touched:
        file.path.touch()
    with Router([echo], plugins=[Journal(file)]) as router:
        router.send("echo")
        modes = {each.name: each.stat().st_mode & 0o777 for each in file.path.parent.iterdir()}
    assert modes == dict.fromkeys(["journal.db", "journal.db-wal", "journal.db-shm"], 0o600)
    assert os.listdir(file.path.parent) == ["journal.db"]


def text_file(file):
    file.path.write_text("Dear diary,\n" * 100)


def one_byte(file):
    file.path.write_text("\n")


def other_database(file):
    file.sql("CREATE TABLE requests (x)")


def other_database_in_wal_mode(file):
    file.sql("PRAGMA journal_mode = WAL")
    other_database(file)


def later_version(file):
    record(file)
    file.sql("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    "make", [text_file, one_byte, other_database, other_database_in_wal_mode, later_version]
)
def test_a_file_that_is_not_ours_is_refused_untouched(file, make):
    make(file)
    before = file.path.read_bytes(), file.path.stat().st_mode
    reason = "has schema 99.*Upgrade" if make is later_version else "is no journal"
    with pytest.raises(JournalError, match=reason):
        Journal(file)
    with pytest.raises(JournalError, match=reason):
        file.run("prune", "--keep-requests", 0)
    assert (file.path.read_bytes(), file.path.stat().st_mode) == before
    assert os.listdir(file.path.parent) == ["journal.db"]


def test_a_path_that_cannot_hold_a_journal_is_refused_at_once(tmp_path):
    with pytest.raises(JournalError, match="is missing"):
        Journal(tmp_path / "absent" / "journal.db")
    with pytest.raises(JournalError, match="is no journal"):
        Journal(tmp_path)


def test_any_file_name_will_do(file):
    file.path = file.path.with_name("a b?mode=ro#%41é.db")
    record(file)
    assert os.listdir(file.path.parent) == [file.path.name]
    assert file.numbers() == [1]


def test_a_journal_of_schema_1_is_read_and_written(schema_1):
    assert [(each["intent"], each["status"]) for each in schema_1.json("list")] == [
        ("echo", "unfinished"),
        ("order.create@2.0", "success"),
    ]
    assert schema_1.run("show", "follow-up-trace").stdout.splitlines()[6:] == [
        "order.create@2.0 -> orders  ok  250.00 ms",
        '  | sent   {"sku": "tea", "token": "[redacted]"}',
        '  | answer {"order": 7}',
        "    mail.send  ok  100.00 ms",
        '      | sent   {"to": "ada"}',
        "        -> smtp  DOWN  40.00 ms",
        "          | error  No connection",
        "        -> backup  ok  60.00 ms",
        '          | answer "sent"',
    ]
    with closing(Journal(schema_1)) as journal:
        assert journal.load("counter") == {"count": 3}
    record(schema_1, keep_requests=2)
    assert schema_1.numbers() == [3, 2]


def test_a_new_journal_has_the_schema_that_an_old_one_is_brought_to(schema_1, tmp_path):
    def schema(path):
        record(path)
        with closing(sqlite3.connect(path)) as connection:
            statements = connection.execute("SELECT sql FROM sqlite_master WHERE sql NOT NULL")
            stamp = connection.execute("SELECT * FROM pragma_user_version, pragma_application_id")
            return sorted(sql.split() for (sql,) in statements), stamp.fetchall()

    assert schema(tmp_path / "new.db") == schema(schema_1.path)


def test_retention_by_count_works_while_routing_and_is_exact_on_close(file):
    with Router([echo], plugins=[Journal(file, keep_requests=10)]) as router:
        for _ in range(256):  # the last one has the ids indexed
            router.send("echo")
        assert len(file.numbers()) <= 110
    assert file.numbers() == list(range(256, 246, -1))
    assert file.sql("SELECT count(DISTINCT request) FROM ids") == [(10,)]


def test_retention_by_age(file):
    record(file, 1200)
    file.sql("UPDATE requests SET started = started - 3 * 86400 WHERE number < 1200")
    record(file, keep_days=2)
    assert file.numbers() == [1201, 1200]


def test_a_request_that_is_pruned_while_it_runs_is_kept_apart_from_its_successor(file):
    @agent("slow")
    def slow(env):
        file.run("prune", "--keep-requests", 0)
        record(file)

    with Router([slow], plugins=[Journal(file)]) as router:
        router.send("slow")
    assert [each["agent"] for each in file.json("list")] == ["slow", "echo"]


class Counter(BaseAgent):
    definition = AgentDefinition("counter", ["count"])
    count = 0

    def handle_intent(self, env):
        self.count += 1
        return AgentResponse.success(self.count)

    def on_pause(self):
        return {"token_count": self.count}

    def on_resume(self, state):
        self.count = state["token_count"]


def count_once(**arguments):
    with Router([Counter()], **arguments) as router:
        return router.send("count").payload


def test_checkpoints_outlive_the_router_unredacted(file):
    assert [count_once(plugins=[Journal(file)]) for _ in range(2)] == [1, 2]
    with closing(Journal(file)) as journal:
        journal.delete("counter")
        assert journal.load("counter") is None
        with pytest.raises(TypeError, match="must be a dict"):
            journal.save("counter", [])


def test_the_hosts_own_checkpoint_store_is_kept(file, tmp_path):
    with closing(Journal(tmp_path / "states.db")) as store:
        count_once(plugins=[Journal(file)], checkpoints=store)
        assert store.load("counter") == {"token_count": 1}
    assert file.sql("SELECT * FROM checkpoints") == []


def test_a_journal_added_to_a_started_router_records_and_says_what_it_cannot_do(file, caplog):
    with Router([echo]) as router:
        assert router.add_plugin(Journal(file)).error is None
        router.send("echo")
    assert file.numbers() == [1]
    assert "Checkpoints stay in memory" in caplog.text


def test_a_replay_leaves_the_journal_and_its_checkpoints_as_they_were(file):
    for _ in range(2):
        count_once(plugins=[Journal(file)])
    router = Router([Counter()], plugins=[Journal(file, keep_requests=1)])
    with closing(router):
        report = file.json("replay", "--execute", "--allow", "once", router=router)
    assert [each["differences"][0]["now"] for each in report["requests"]] == [3, 4]
    assert file.numbers() == [2, 1]
    assert count_once(plugins=[Journal(file)]) == 3


def configured(tmp_path, table, **arguments):
    config = tmp_path / "intentrouter.toml"
    config.write_text(f'[router]\nplugins = ["journal"]\n[plugins.journal]\n{table}')
    return Router.from_config(config, agents=[echo], **arguments)


def test_the_table_names_a_file_beside_the_config(file, tmp_path):
    with configured(tmp_path, 'path = "journal.db"\nkeep-requests = 1\nredact = ["n"]') as router:
        router.send("echo")
        router.send("echo", {"n": 1})
    assert file.numbers() == [2]
    assert file.json("show", "@2")["response"]["payload"] == {"n": "[redacted]"}


def test_the_hosts_own_journal_beats_the_table(file, tmp_path):
    with configured(tmp_path, 'path = "journal.db"', plugins=[Journal(file)]) as router:
        router.send("echo")
    assert file.numbers() == [1]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "needs a file name"),
        ("path = 3", "needs a file name"),
        ('path = ":memory:"', "needs a file"),
        ('path = "j"\npayload = false', "Unknown key 'payload'.*Did you mean 'payloads'"),
        ('path = "j"\npayloads = "false"', "payloads must be of type bool"),
        ('path = "j"\nredact = "ssn"', "redact must be a list"),
        ('path = "j"\nredact = [""]', "redact must hold parts of keys"),
        ('path = "j"\nkeep = 30', "keep must be a list"),
        ('path = "j"\nkeep_days = 0', "keep_days must be a finite number"),
        ('path = "j"\nkeep_days = "7d"', "keep_days must be a number"),
        ('path = "j"\nkeep_requests = 1.5', "keep_requests must be a whole number"),
        ('path = "j"\nlock_timeout = nan', "lock_timeout must be a finite number"),
    ],
)
def test_a_wrong_table_is_refused(tmp_path, table, message):
    with pytest.raises(PluginError, match=message):
        configured(tmp_path, table)


def test_without_a_table_sqlite_is_not_even_imported():
    program = (
        "import sys, intentrouter\n"
        "(report,) = intentrouter.Router().load_plugins(['journal'])\n"
        "print(report.error, 'sqlite3' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "None False\n"
