"""Making a model from its name, and keeping one provider's secrets from another."""

import os
import pkgutil
from collections.abc import Iterable
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from pydantic_ai import models
from pydantic_ai.models import Model, infer_model
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.settings import ModelSettings

from intentrouter.plugin_kit import did_you_mean

_NO_KEY = "not-set"
_HOMES = {"openai": "api.openai.com", "anthropic": "api.anthropic.com"}


def make_model(name: str, base_url: str | None, api_key: str | None) -> Model:
    """With a URL it speaks OpenAI's chat protocol, unless its name starts with `anthropic:`."""
    if base_url is None:
        keys = {} if api_key is None else {"api_key": api_key}
        return infer_model(name, lambda provider: infer_provider_class(provider)(**keys))
    if name.startswith("anthropic:"):
        from pydantic_ai.providers.anthropic import AnthropicProvider

        anthropic = AnthropicProvider(base_url=base_url, api_key=api_key or _own_key(base_url))
        return infer_model(name, lambda _: anthropic)
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    name = name.removeprefix("openai:").removeprefix("openai-chat:")
    if _is_home("openai", base_url):
        return OpenAIChatModel(name, provider=OpenAIProvider(base_url, api_key))
    other = OpenAICompatibleProvider("openai-compatible", base_url=base_url, api_key=api_key)
    return OpenAIChatModel(name, provider=other)


def check_settings(keys: Iterable[str]) -> None:
    """pydantic-ai ignores what it does not know. A provider's own keys start with its name."""
    known = list(ModelSettings.__annotations__)
    prefixes = tuple(f"{each.name}_" for each in pkgutil.iter_modules(models.__path__))
    for key in map(str, keys):
        if key not in known and not key.startswith(prefixes):
            raise ValueError(
                f"settings has {key!r}, which is not in pydantic-ai's ModelSettings. A server's "
                f"own fields go under 'extra_body'.{did_you_mean(key, known)}"
            )


def _own_key(base_url: str) -> str | None:
    """None lets the provider read its key from the environment."""
    return None if _is_home("anthropic", base_url) else _NO_KEY


def innermost(model: Model) -> Model:
    return innermost(model.wrapped) if isinstance(model, WrapperModel) else model


def sdk_of(model: Model) -> str | None:
    """The package of the model's client, if it is OpenAI's or Anthropic's."""
    client = getattr(innermost(model), "client", None)
    packages = (cls.__module__.partition(".")[0] for cls in type(client).__mro__)
    return next((each for each in packages if each in _HOMES), None)


def withheld_headers(model: Model, *, is_key_given: bool) -> dict[str, Any]:
    """Headers that take back what an SDK has read from the environment, away from its own host."""
    if (sdk := sdk_of(model)) is None:
        return {}
    client = innermost(model).client  # type: ignore[attr-defined]
    if _is_home(sdk, str(client.base_url)):
        return {}
    ambient = _ambient_headers(sdk)
    omit = import_module(sdk).Omit()
    headers = {
        name: omit
        for name, value in client.default_headers.items()
        if ambient.get(name.lower()) == value
    }
    is_ambient = not is_key_given and client.api_key == os.environ.get(f"{sdk.upper()}_API_KEY", "")
    key = _NO_KEY if is_ambient else client.api_key
    header, value = ("Authorization", f"Bearer {key}") if sdk == "openai" else ("X-Api-Key", key)
    if (is_ambient and client.api_key) or header.lower() in ambient:
        headers = {name: omit for name in headers if name.lower() != header.lower()}
        headers[header] = value
    return headers


def _ambient_headers(sdk: str) -> dict[str, str | None]:
    lines = os.environ.get(f"{sdk.upper()}_CUSTOM_HEADERS", "").split("\n")
    pairs = (line.partition(":") for line in lines)
    return {
        "openai-organization": os.environ.get("OPENAI_ORG_ID"),
        "openai-project": os.environ.get("OPENAI_PROJECT_ID"),
        **{name.strip().lower(): value.strip() for name, _, value in pairs},
    }


def _is_home(sdk: str, url: str) -> bool:
    """Is it the maker's host, or the one that the same environment names in its place?"""
    given = urlsplit(url)
    named = urlsplit(os.environ.get(f"{sdk.upper()}_BASE_URL", ""))
    is_makers = given.scheme == "https" and f".{given.hostname}".endswith(f".{_HOMES[sdk]}")
    return is_makers or (given.scheme, given.netloc) == (named.scheme, named.netloc)
