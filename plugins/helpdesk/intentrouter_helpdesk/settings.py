"""The table `[plugins.helpdesk]`."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, HttpUrl, ValidationError

from intentrouter import ConfigError
from intentrouter.plugin_kit import read_table, read_token


class ProviderSettings(BaseModel, extra="forbid"):
    name: str
    url: HttpUrl
    model: str
    key_env: str | None = None


class Settings(BaseModel):
    shop: str = "shop.db"
    providers: list[ProviderSettings] = []
    tokens: dict[str, str] = {}  # tenant -> the environment variable that holds its token


def read(table: Mapping[str, Any]) -> Settings:
    try:
        return Settings(**read_table("[plugins.helpdesk]", table, Settings.model_fields))
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise ConfigError(f"In [plugins.helpdesk], {'; '.join(faults)}.") from None


def secret(variable: str) -> str:
    if (value := read_token(variable)) is None:
        raise ConfigError(f"Set the environment variable {variable!r}, which the config names.")
    return value
