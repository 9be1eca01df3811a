"""Reading `[plugins.remote]`."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from intentrouter import BaseAgent, ConfigError, Router
from intentrouter.plugin_kit import check_type, read_table, read_token

from . import _arguments as arguments
from ._celery.agents import celery_agents
from ._http.agents import http_agents
from ._process.agent import ProcessAgent

_PEER_KEYS = ("prefix", "timeout", "include_secrets")


class _Transport(NamedTuple):
    build: Callable[..., list[BaseAgent]]
    required: str
    optional: tuple[str, ...]


def configured_agents(router: Router, config: Mapping[str, Any]) -> Iterator[BaseAgent]:
    entries = list(_entries(config))  # every key is checked before anything is imported or asked
    for where, transport, options in entries:
        try:
            yield from transport.build(router, **options)
        except (TypeError, ValueError, ConfigError) as error:
            raise ConfigError(f"In {where}: {error}") from error


def _entries(config: Mapping[str, Any]) -> Iterator[tuple[str, _Transport, dict[str, Any]]]:
    for kind, tables in read_table("[plugins.remote]", config, _TRANSPORTS).items():
        where, transport = f"[[plugins.remote.{kind}]]", _TRANSPORTS[kind]
        keys = (transport.required, *transport.optional)
        for table in tables if isinstance(tables, list | tuple) else [tables]:
            if not isinstance(table, Mapping):
                raise ConfigError(f"Write {where} as a table, with {transport.required} = ...")
            yield where, transport, read_table(where, table, keys, required=[transport.required])


def _process(router: Router, agent: str, **options: Any) -> list[BaseAgent]:
    _import_from_base_dir(router)
    return [ProcessAgent(agent, **options)]


def _http(router: Router, token_env: str | None = None, **options: Any) -> list[BaseAgent]:
    token = None
    if token_env is not None:
        token = read_token(check_type("token_env", token_env, str))
        if token is None:  # no name in the message: it may be the token itself, by mistake
            raise ConfigError("The environment variable that token_env names is not set.")
    return http_agents(token=token, converter=router.converter, **options)


def _celery(router: Router, app: str, **options: Any) -> list[BaseAgent]:
    _import_from_base_dir(router)
    return celery_agents(arguments.imported("app", app), converter=router.converter, **options)


def _import_from_base_dir(router: Router) -> None:
    if (folder := str(router.base_dir)) not in sys.path:
        sys.path.append(folder)


_TRANSPORTS = {
    "process": _Transport(
        _process, "agent", ("workers", "services", "converter", "include_secrets")
    ),
    "http": _Transport(_http, "url", ("token_env", *_PEER_KEYS)),
    "celery": _Transport(_celery, "app", ("queue", "retries", *_PEER_KEYS)),
}
