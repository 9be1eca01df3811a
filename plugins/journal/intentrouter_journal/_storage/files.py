"""Noticing that the files under a connection are no longer those at its path.

SQLite goes on writing to a file that was deleted, and reports success.
"""

import os
from pathlib import Path

_Identity = tuple[int, int] | None


class OpenFiles:
    """The journal and the two files of its write-ahead log, as they were when it was opened."""

    def __init__(self, path: Path) -> None:
        self._path = str(path)
        self._journal = _identity(self._path)
        self._logs = {name: _identity(name) for name in (f"{path}-wal", f"{path}-shm")}

    def journal_is_gone(self) -> bool:
        """Deleted, moved, replaced or emptied."""
        try:
            now = os.stat(self._path)
        except (FileNotFoundError, NotADirectoryError):
            return True
        return now.st_size == 0 or (now.st_dev, now.st_ino) != self._journal

    def log_is_gone(self) -> bool:
        return any(_identity(name) != known for name, known in self._logs.items())

    def forget_log(self) -> None:
        """It comes and goes with the connections."""
        self._logs = {}

    def remove_remains(self) -> None:
        """SQLite would play the old log into whatever file has the path now, and corrupt it."""
        if _identity(self._path) == self._journal:
            if os.path.getsize(self._path) > 0:
                return
            os.unlink(self._path)
        for name, known in self._logs.items():
            if _identity(name) == known:
                Path(name).unlink(missing_ok=True)


def _identity(name: str) -> _Identity:
    try:
        found = os.stat(name)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found.st_dev, found.st_ino
