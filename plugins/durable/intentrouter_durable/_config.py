"""Reading `[plugins.durable]`."""

import inspect
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from intentrouter import ConfigError, PluginError, Router
from intentrouter.plugin_kit import read_path, read_table

from ._durable import Durable, is_url

_TABLE = "[plugins.durable]"
_KEYS = [*inspect.signature(Durable).parameters, "store_env"]


def add_configured(router: Router, table: Mapping[str, Any]) -> None:
    with suppress(PluginError):
        router.find_plugin(Durable)
        return  # one that the host gave beats the file
    settings = read_table(_TABLE, table, _KEYS)
    store = _store(settings.pop("store", None), settings.pop("store_env", None))
    if not is_url(store) and store != ":memory:":  # which is refused below
        store = read_path(f"store in {_TABLE}", store, router.base_dir)
    try:
        durable = Durable(store, **settings)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"In {_TABLE}: {error}") from None
    router.add_plugin(durable)


def _store(given: Any, variable: object) -> Any:
    if (given is None) == (variable is None):
        raise ConfigError(
            f'{_TABLE} needs either store, such as store = "state.db", or store_env, the name of '
            "an environment variable that holds it."
        )
    if variable is None:
        return given
    if not isinstance(variable, str) or not os.environ.get(variable):
        raise ConfigError(f"store_env in {_TABLE} names no environment variable that is set.")
    return os.environ[variable]
