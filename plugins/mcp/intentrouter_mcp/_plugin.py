"""Tool servers from the config: a table `[plugins.mcp.<prefix>]` for each."""

import inspect
import os
import re
from collections.abc import Mapping
from typing import Any

from intentrouter import BaseAgent, ConfigError, Problem, Router, hookimpl
from intentrouter.plugin_kit import fold_key, printable, read_path, read_table

from ._agents import ToolAgent, mcp_agents

KEYS = [key for key in inspect.signature(mcp_agents).parameters if key != "converter"]


@hookimpl
def intentrouter_setup(router: Router, config: Mapping[str, Any]) -> None:
    for where, (prefix, table) in _servers(config).items():
        try:
            agents = _agents(where, prefix, table, router)
        except (ConfigError, TypeError, ValueError) as error:
            problem = str(error).replace(f" in {where}", "")  # the table is named once
            raise ConfigError(f"In {where}: {problem}") from None
        for agent in agents:
            router.register(agent)


@hookimpl
def intentrouter_check(router: Router) -> list[Problem]:
    """An outage is no fault in the wiring, but a 404 may be one as well."""
    connections = {one.connection for one in router.agents.values() if isinstance(one, ToolAgent)}
    messages = [
        f"{connection.label} could not be connected to: {lost}. {connection.endpoint.remedy}"
        for connection in connections
        if (lost := connection.failure) and (not lost.is_outage or lost.status == 404)
    ]
    return [Problem(kind="misconfigured_peer", message=message) for message in sorted(messages)]


def _servers(config: Mapping[str, Any]) -> dict[str, tuple[str, Mapping[str, Any]]]:
    """Each table with its default prefix. A single server may do without a table of its own."""
    if not all(isinstance(table, Mapping) for table in config.values()):
        return {"[plugins.mcp]": ("mcp", config)}
    return {f"[plugins.mcp.{printable(name)}]": (name, table) for name, table in config.items()}


def _agents(where: str, prefix: str, table: Mapping[str, Any], router: Router) -> list[BaseAgent]:
    _refuse_known_mistakes(table)
    arguments = {"prefix": prefix, **read_table(where, table, KEYS)}
    for key in ("env", "headers"):
        if isinstance(values := arguments.get(key), Mapping):
            arguments[key] = {name: _expanded(value) for name, value in values.items()}
    if "command" in arguments:
        arguments["cwd"] = read_path("cwd", arguments.get("cwd", "") or ".", router.base_dir)
    return mcp_agents(**arguments, converter=router.converter)


def _refuse_known_mistakes(table: Mapping[str, Any]) -> None:
    for key, value in table.items():
        if fold_key(key) == "args":  # as assistants' own settings have it
            hint = 'Put them in command, as in ["python", "server.py"].'
        elif isinstance(value, Mapping) and _is_server(key, value):
            table_name = f"[plugins.mcp.{printable(key)}]"
            hint = f"If it is a server, its table is {table_name}, and no key stands above that."
        else:
            continue
        raise ValueError(f"Unknown key {key!r}. {hint}")


def _is_server(key: str, table: Mapping[str, Any]) -> bool:
    is_known = fold_key(key) in map(fold_key, KEYS)  # `env` may well have a variable named URL
    return not is_known and any(fold_key(inner) in ("command", "url") for inner in table)


def _expanded(value: object) -> object:
    """`${NAME}` is read from the environment, so that secrets stay out of the file."""

    def look_up(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ValueError(f"The environment variable {match[1]!r} is not set. Set it first.")
        return os.environ[match[1]]

    return re.sub(r"\$\{([^}]*)\}", look_up, value) if isinstance(value, str) else value
