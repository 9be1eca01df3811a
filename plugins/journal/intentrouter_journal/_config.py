"""Reading `[plugins.journal]`."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from intentrouter import ConfigError
from intentrouter.plugin_kit import read_path, read_table

from ._journal import Journal

_TABLE = "[plugins.journal]"


def configured_journal(table: Mapping[str, Any], base_dir: Path) -> Journal:
    settings = read_table(_TABLE, table, inspect.signature(Journal).parameters)
    path = settings.pop("path", None)
    if not isinstance(path, str | Path) or path == ":memory:":
        raise ConfigError(f'{_TABLE} needs a file name, such as path = "journal.db".')
    try:
        return Journal(read_path(f"The path in {_TABLE}", path, base_dir), **settings)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"In {_TABLE}: {error}") from None
