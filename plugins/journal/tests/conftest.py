import json
import os
import sqlite3
from contextlib import closing
from importlib.metadata import entry_points
from pathlib import Path

import pytest
from click.testing import CliRunner


class JournalFile:
    """A journal's path, and the commands that read it."""

    def __init__(self, path):
        self.path = path
        (point,) = entry_points(group="intentrouter.commands", name="journal")
        self._command = point.load()

    def __fspath__(self):
        return str(self.path)

    def run(self, *arguments, router=None):
        """The command, called in this process as the `intentrouter` program calls it."""
        arguments = [*map(str, arguments), "--db", str(self.path)]
        return CliRunner().invoke(
            self._command, arguments, obj=lambda: router, catch_exceptions=False
        )

    def json(self, *arguments, router=None):
        return json.loads(self.run(*arguments, "--json", router=router).stdout)

    def numbers(self, *filters):
        return [each["number"] for each in self.json("list", "--limit", 10**6, *filters)]

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.path)) as connection, connection:
            return connection.execute(statement, values).fetchall()

    def all_bytes(self):
        return b"".join(each.read_bytes() for each in self.path.parent.glob(f"{self.path.name}*"))


@pytest.fixture
def file(tmp_path):
    return JournalFile(tmp_path / "journal.db")


@pytest.fixture
def schema_1(file):
    """A journal as the first release wrote it."""
    with closing(sqlite3.connect(file.path)) as connection:
        connection.executescript((Path(__file__).parent / "fixtures/schema-1.sql").read_text())
    return file


@pytest.fixture
def loose_umask():
    before = os.umask(0)
    yield
    os.umask(before)
