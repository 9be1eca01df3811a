"""Tool servers from the config: a table `[plugins.mcp.<prefix>]` for each."""

import difflib
import inspect
import os
import re
from collections.abc import Mapping
from typing import Any

from intentrouter import BaseAgent, ConfigError, Router, hookimpl

from ._agents import mcp_agents

KEYS = [key for key in inspect.signature(mcp_agents).parameters if key != "converter"]


@hookimpl
def intentrouter_setup(router: Router, config: Mapping[str, Any]) -> None:
    for where, table in _servers(config).items():
        try:
            agents = _agents(table, router)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"In {where}: {error}") from None
        for agent in agents:
            router.register(agent)


def _servers(config: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """A single server may do without a table of its own."""
    if not all(isinstance(table, Mapping) for table in config.values()):
        return {"[plugins.mcp]": config}
    return {f"[plugins.mcp.{name}]": {"prefix": name, **table} for name, table in config.items()}


def _agents(table: Mapping[str, Any], router: Router) -> list[BaseAgent]:
    for key, value in table.items():
        if key not in KEYS:
            raise ValueError(f"Unknown key {key!r}. {_hint(key, value)}")
    arguments = dict(table)
    for key in ("env", "headers"):
        if isinstance(table.get(key), Mapping):
            arguments[key] = {name: _expanded(value) for name, value in table[key].items()}
    if "command" in table and isinstance(cwd := table.get("cwd", ""), str):
        arguments["cwd"] = router.base_dir / os.path.expanduser(cwd)
    return mcp_agents(**arguments, converter=router.converter)


def _hint(key: str, value: object) -> str:
    if key == "args":  # as assistants' own settings have it
        return 'Put them in command, as in ["python", "server.py"].'
    if close := difflib.get_close_matches(key.lower(), KEYS, 1):
        return f"Did you mean {close[0]!r}?"
    if isinstance(value, Mapping):
        return f"If it is a server, its table is [plugins.mcp.{key}], and no key stands above that."
    return f"Choose from: {', '.join(KEYS)}."


def _expanded(value: object) -> object:
    """`${NAME}` is read from the environment, so that secrets stay out of the file."""

    def look_up(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ValueError(f"The environment variable {match[1]!r} is not set. Set it first.")
        return os.environ[match[1]]

    return re.sub(r"\$\{([^}]*)\}", look_up, value) if isinstance(value, str) else value
