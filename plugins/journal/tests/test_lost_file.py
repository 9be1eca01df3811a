"""An operator deletes, moves or replaces the file while the router runs."""

import os
from contextlib import closing

import pytest

from intentrouter import Router, agent
from intentrouter_journal import Journal


@agent("*")
def echo(env):
    return env.payload


def intents(file):
    assert file.sql("PRAGMA integrity_check") == [("ok",)]
    return [each["intent"] for each in reversed(file.json("list", "--outcome", "ok"))]


def delete_all(path):
    for each in path.parent.glob(f"{path.name}*"):
        each.unlink()


def empty(path):
    os.truncate(path, 0)


def move(path):
    path.rename(path.with_name("moved.db"))


LOSSES = [delete_all, os.unlink, empty, move]


@pytest.mark.parametrize("lose", LOSSES)
def test_a_lost_file_is_reported_once_and_recording_goes_on_in_a_new_one(file, caplog, lose):
    journal = Journal(file)
    with Router([echo], plugins=[journal]) as router:
        router.send("before")
        lose(file.path)
        router.send("after")
        journal.save("echo", {"n": 1})
        assert intents(file) == ["after"]
    assert journal.failures == caplog.text.count("deleted, moved or replaced") == 1
    assert file.sql("SELECT agent FROM checkpoints") == [("echo",)]


@pytest.mark.parametrize("lose", LOSSES)
def test_a_file_lost_after_the_last_request_is_reported_by_the_close(file, lose):
    journal = Journal(file)
    with Router([echo], plugins=[journal]) as router:
        router.send("before")
        lose(file.path)
    assert journal.failures == 1
    assert set(os.listdir(file.path.parent)) <= {"moved.db"}


def test_a_request_that_runs_while_the_file_is_deleted_is_kept_whole(file):
    @agent("tidy")
    def tidy(env):
        delete_all(file.path)

    with Router([tidy], plugins=[Journal(file)]) as router:
        router.send("tidy")
    assert intents(file) == ["tidy"]


def test_a_file_that_was_moved_away_has_all_that_came_before(file):
    with Router([echo], plugins=[Journal(file)]) as router:
        router.send("before")
        move(file.path)
        router.send("after")
    file.path = file.path.with_name("moved.db")
    assert intents(file) == ["before"]


def test_a_backup_put_in_its_place_is_continued_and_not_corrupted(file):
    backup = file.path.with_name("backup.db")
    with Router([echo], plugins=[Journal(backup)]) as router:
        router.send("old", "x" * 10_000)
    journal = Journal(file)
    with Router([echo], plugins=[journal]) as router:
        for _ in range(20):
            router.send("before")
        backup.replace(file.path)
        router.send("after")
    assert (intents(file), journal.failures) == (["old", "after"], 1)


def test_a_strangers_file_put_in_its_place_is_left_as_it_is(file, caplog):
    letter = file.path.with_name("letter")
    letter.write_text("Dear diary,\n" * 100)
    with Router([echo], plugins=[Journal(file)]) as router:
        letter.replace(file.path)
        assert router.send("after").ok
    assert file.path.read_text() == "Dear diary,\n" * 100
    assert "is no journal" in caplog.text


@pytest.mark.parametrize("suffix", ["-wal", "-shm"])
def test_a_deleted_log_is_reported_and_its_requests_are_saved(file, suffix):
    journal = Journal(file)
    with Router([echo], plugins=[journal]) as router:
        os.unlink(f"{file.path}{suffix}")
        for _ in range(20):
            router.send("job")
        assert (intents(file), journal.failures) == (["job"] * 20, 1)


def test_two_journals_of_one_file_both_find_the_new_one(file):
    first, second = (
        Router([agent("*", name="a")(lambda env: 1)], plugins=[Journal(file)]) for _ in "ab"
    )
    with closing(first), closing(second):
        first.send("before")
        second.send("before")
        file.path.unlink()
        for _ in range(2):
            first.send("first")
            second.send("second")
    assert intents(file) == ["first", "second"] * 2
