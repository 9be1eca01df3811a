import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from intentrouter import ConfigError
from intentrouter.plugin_kit import (
    IntentPattern,
    check_integer,
    check_list,
    check_number,
    check_seconds,
    check_type,
    is_sensitive,
    printable,
    read_path,
    read_table,
)
from intentrouter.plugin_kit.sqlite import SQLiteFile

KEYS = ["path", "keep_days"]


@pytest.mark.parametrize("written", ["keep_days", "keepDays", "KEEP-DAYS"])
def test_a_table_is_read_in_any_case(written):
    assert read_table("[plugins.x]", {written: 3}, KEYS) == {"keep_days": 3}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"path": "a", "keep_day": 3}, r"'keep_day' in \[plugins.x\]. Did you mean 'keep_days'"),
        ({"path": "a", "PATH": "b"}, "'path' is given twice"),
        ({"keep_days": 3}, "needs the key 'path'"),
        ("a.db", "must be a table, not str"),
    ],
)
def test_a_wrong_table_is_refused_with_the_cause(table, message):
    with pytest.raises(ConfigError, match=message):
        read_table("[plugins.x]", table, KEYS, required=["path"])


def test_a_path_starts_at_the_config_folder_unless_it_is_absolute(tmp_path):
    assert read_path("path", "a.db", tmp_path) == tmp_path / "a.db"
    assert read_path("path", "/var/a.db", tmp_path) == Path("/var/a.db")
    assert read_path("path", "~/a.db", tmp_path) == Path.home() / "a.db"


@pytest.mark.parametrize("value", ["", None, 3])
def test_what_is_no_path_is_refused(value, tmp_path):
    with pytest.raises(ConfigError, match="store must be the name of a file"):
        read_path("store", value, tmp_path)


def test_a_pattern_matches_as_a_route_does():
    assert IntentPattern("llm.*").matches("llm.chat")
    assert IntentPattern("llm.chat").matches("llm.chat@2")
    assert not IntentPattern("llm.*").matches("llm")
    assert IntentPattern("llm.chat").overlaps("llm.*")
    assert not IntentPattern("llm.chat@2").overlaps("llm.chat")


def test_the_most_specific_pattern_ranks_first():
    patterns = map(IntentPattern, ["*", "a.b.c", "a.*", "a.b.*"])

    ranked = [each.text for each in sorted(patterns, key=lambda each: each.rank)]

    assert ranked == ["a.b.c", "a.b.*", "a.*", "*"]


def test_a_malformed_pattern_is_refused():
    with pytest.raises(ValueError, match="misplaces"):
        IntentPattern("llm*")


@pytest.mark.parametrize("key", ["Idempotency-Key", "idempotency_key", "IDEMPOTENCYKEY"])
def test_an_idempotency_key_is_no_secret(key):
    assert not is_sensitive(key)
    assert is_sensitive(key + "-secret")
    assert is_sensitive("X-Api-Key")


def test_printable_text_cannot_drive_a_terminal():
    assert printable("é\x1b[2J\n\ud800") == "é\\x1b[2J\\n\\ud800"


def test_a_check_returns_the_value_to_store():
    assert check_type("loud", True, bool) is True
    assert check_list("words", iter(["a", "b"]), str) == ("a", "b")
    assert check_integer("tries", 0, 0) == 0
    assert repr(check_number("share", 1, most=1)) == "1.0"
    assert check_seconds("delay", 0, zero=True) == 0


@pytest.mark.parametrize(
    ("check", "error", "message"),
    [
        (lambda: check_type("x", "no", bool), TypeError, "true or false., not str"),
        (lambda: check_type("x", 1, str), TypeError, "x must be of type str, not int"),
        (lambda: check_list("x", "ab", str), TypeError, r"not a string. Write \['ab'\]"),
        (lambda: check_list("x", ["a", 1], str), TypeError, r"x\[1\] must be of type str"),
        (lambda: check_integer("x", True), TypeError, "x must be a whole number, not bool"),
        (lambda: check_integer("x", 0, 1), ValueError, "x must be at least 1, not 0"),
        (lambda: check_number("x", "1"), TypeError, "x must be a number, not str"),
        (lambda: check_number("x", float("nan")), ValueError, "x must be a finite number"),
        (lambda: check_number("x", 10**400), ValueError, "x must be a finite number"),
        (lambda: check_seconds("x", 0), ValueError, "seconds, more than 0"),
        (lambda: check_seconds("x", 3601, most=3600), ValueError, "at most 3,600"),
    ],
)
def test_a_wrong_argument_is_refused_by_its_name(check, error, message):
    with pytest.raises(error, match=message):
        check()


class Notes(SQLiteFile):
    def version_of(self, connection):
        return connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]

    def prepare(self, connection):
        connection.execute("CREATE TABLE IF NOT EXISTS notes (text)")


def test_a_sqlite_file_is_made_only_when_needed_and_for_its_owner_alone(tmp_path):
    with closing(Notes(tmp_path / "a.db", ["user_version = 7"])) as notes:
        assert (notes.probe(), [*tmp_path.iterdir()]) == (0, [])
        assert notes.connection().execute("PRAGMA user_version").fetchall() == [(7,)]
        assert {each.stat().st_mode & 0o777 for each in tmp_path.iterdir()} == {0o600}


@pytest.mark.parametrize("content", [b"x", b"a letter, and no database" * 100], ids=len)
def test_what_is_no_sqlite_file_is_left_as_it_is(tmp_path, content):
    (tmp_path / "a.db").write_bytes(content)

    with pytest.raises(sqlite3.Error) as raised:
        Notes(tmp_path / "a.db").connection()

    assert SQLiteFile.code_of(raised.value) == sqlite3.SQLITE_NOTADB
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [content]


def test_a_locked_sqlite_file_is_tried_again_until_the_time_is_up(tmp_path):
    def add():
        try:
            return notes.connection().execute("INSERT INTO notes VALUES (1)").rowcount
        finally:
            after_a_try()

    with closing(Notes(tmp_path / "a.db")) as notes, closing(Notes(notes.path)) as other:
        other.connection().execute("BEGIN IMMEDIATE")
        after_a_try = list
        with pytest.raises(sqlite3.Error, match="locked"):
            notes.patiently(add, 0.01)
        after_a_try = other.connection().rollback
        assert notes.patiently(add, 60) == 1


def test_a_plugins_name_is_imported_on_its_first_use_and_not_when_the_plugin_is_added(tmp_path):
    (package := tmp_path / "cache").mkdir()
    (package / "_heavy.py").write_text("print('imported')\nSIZE = 3\n")
    (package / "__init__.py").write_text(
        "from intentrouter import hookimpl\n"
        "from intentrouter.plugin_kit import import_on_use\n"
        "__getattr__ = import_on_use(__name__, {'._heavy': ['SIZE']})\n"
        "@hookimpl\ndef intentrouter_agents(): return []\n"
    )
    script = (
        "import cache, intentrouter; intentrouter.Router(plugins=[cache]).start()\n"
        "print(hasattr(cache, 'SIZES')); print(cache.SIZE)"
    )

    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)

    assert printed.split() == ["False", "imported", "3"]
