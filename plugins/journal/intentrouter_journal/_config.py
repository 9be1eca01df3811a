"""Reading `[plugins.journal]`."""

import difflib
import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from intentrouter import ConfigError

from ._journal import Journal
from ._text import fold

_KEYS = {fold(key): key for key in inspect.signature(Journal).parameters}


def configured_journal(table: Mapping[str, Any], base_dir: Path) -> Journal:
    settings: dict[str, Any] = {}
    for written, value in table.items():
        key = _KEYS.get(fold(written))
        if key is None:
            close = difflib.get_close_matches(written.lower(), _KEYS.values(), 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Use {', '.join(_KEYS.values())}."
            raise ConfigError(f"Unknown key {written!r} in [plugins.journal]. {hint}")
        if key in settings:
            raise ConfigError(f"{key!r} is given twice in [plugins.journal]. Keep one.")
        settings[key] = value
    path = settings.pop("path", None)
    if not path or not isinstance(path, str | Path):
        raise ConfigError('[plugins.journal] needs a file name, such as path = "journal.db".')
    try:
        return Journal(
            path if path == ":memory:" else base_dir / Path(path).expanduser(), **settings
        )
    except (TypeError, ValueError) as error:
        raise ConfigError(f"In [plugins.journal]: {error}") from None
