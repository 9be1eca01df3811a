"""Reading `[plugins.llm]`."""

from collections.abc import Iterator, Mapping
from typing import Any

from intentrouter import ConfigError
from intentrouter.plugin_kit import check_type, read_table, read_token

from ._assistant import Assistant
from ._model_agent import ModelAgent

_MODEL = ("model", "name", "node_priority", "timeout", "base_url", "api_key_env", "settings")
_ASSISTANT = ("intent", "instructions", "tools", "trusted", "max_turns", "name", "description")


def configured_agents(config: Mapping[str, Any]) -> Iterator[ModelAgent | Assistant]:
    for kind, tables in read_table("[plugins.llm]", config, ("model", "assistant")).items():
        where = f"[[plugins.llm.{kind}]]"
        for table in tables if isinstance(tables, list | tuple) else [tables]:
            try:
                yield _model(where, table) if kind == "model" else _assistant(where, table)
            except (TypeError, ValueError) as error:
                raise ConfigError(f"In {where}: {error}") from None


def _model(where: str, table: object) -> ModelAgent:
    settings = read_table(where, table, _MODEL, required=["model"])
    if "api_key_env" in settings:
        variable = check_type("api_key_env", settings.pop("api_key_env"), str)
        settings["api_key"] = read_token(variable)
        if settings["api_key"] is None:  # not quoted, since it may be the key itself
            raise ValueError("api_key_env must name an environment variable that is set.")
    return ModelAgent(**settings)


def _assistant(where: str, table: object) -> Assistant:
    return Assistant(**read_table(where, table, _ASSISTANT, required=["intent", "instructions"]))
