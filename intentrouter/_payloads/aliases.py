"""Where a pydantic class reads each field from, and where it writes it."""

from collections.abc import Mapping
from typing import Any

from . import hints

KeyPath = list[str | int]


def read_path(cls: Any, name: str) -> KeyPath:
    """The first place where validation looks for the field."""
    field = hints.pydantic_fields(cls).get(name)
    alias = field and (field.validation_alias or field.alias)
    if alias is None or hints.pydantic_config(cls).get("validate_by_alias") is False:
        return [name]
    first = getattr(alias, "choices", [alias])[0]
    return [first] if isinstance(first, str) else list(first.path)


def written_key(cls: Any, name: str) -> str:
    field = hints.pydantic_fields(cls)[name]
    return str(field.serialization_alias or field.alias or name)


def by_read_keys(cls: Any, by_name: Mapping[str, Any]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for name, value in by_name.items():
        data = placed(data, read_path(cls, name), value)
    return data


def placed(container: Any, path: KeyPath, value: Any) -> Any:
    """A copy of `container` with `value` at `path`. What is missing on the way is made."""
    if not path:
        return value
    key, *rest = path
    if isinstance(key, str):
        members = container if isinstance(container, dict) else {}
        return members | {key: placed(members.get(key), rest, value)}
    items = list(container) if isinstance(container, list) else []
    items += [None] * ((key + 1 if key >= 0 else -key) - len(items))
    items[key] = placed(items[key], rest, value)
    return items
