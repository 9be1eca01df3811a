"""Pydantic models, which validate by their own rules."""

import inspect
import json
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

from .._values.errors import RegistrationError
from . import hints
from .faults import MAX_FAULTS, MISSING, UNKNOWN_KEY, PayloadError
from .fields import as_mapping, fields_of
from .hooks import Hook

if TYPE_CHECKING:
    from cattrs import Converter

_OUR_WORDS = {"missing": MISSING, "extra_forbidden": UNKNOWN_KEY}
# The parts of pydantic's own messages that come from the value.
_QUOTING = frozenset({"error", "tag", "tz_actual", "encoding_error", "attribute"})


def model_hook(model: Any, converter: "Converter") -> Hook:
    _require_complete(model)
    options = _forbidding(model) if converter.forbid_extra_keys else {}
    keys = {field.name: field.alias for field in fields_of(model)}

    def build(value: Any, _: Any) -> Any:
        try:
            if isinstance(value, model) or not hints.has_fields(type(value)):
                return _validated(model, value, options)
            value = {keys.get(name, name): item for name, item in as_mapping(value).items()}
            return model.model_validate(value, from_attributes=True, **options)
        except ValueError as error:
            raise translated(error, value) from None

    return build


def translated(error: Exception, value: Any) -> Exception:
    """Pydantic's verdict on `value` as a `PayloadError`, and any other exception as it is."""
    if not (type(error).__module__.startswith("pydantic") and hasattr(error, "errors")):
        return error
    found = islice(error.errors(), MAX_FAULTS + 1)
    return PayloadError([(_keys(one, value), _message(one)) for one in found])


def _require_complete(model: Any) -> None:
    try:
        model.model_rebuild()
    except NameError as error:
        raise RegistrationError(
            f"An annotation of {model.__name__} cannot be resolved ({error.name!r} is not "
            f"defined). Define it, then call {model.__name__}.model_rebuild()."
        ) from error


def _forbidding(model: Any) -> dict[str, str]:
    if "extra" not in inspect.signature(model.model_validate).parameters:
        raise RegistrationError(
            f"forbid_extra needs pydantic 2.12 or later for {model.__name__}. Upgrade it, or "
            "drop forbid_extra and set extra='forbid' in the model's config."
        )
    return {"extra": "forbid"}


def _validated(model: Any, value: Any, options: Mapping[str, str]) -> Any:
    text = None
    if model.model_config.get("strict"):  # it takes JSON forms only from JSON text
        with suppress(TypeError, ValueError):
            text = json.dumps(value)
    if text is None:
        return model.model_validate(value, **options)
    return model.model_validate_json(text, **options)


def _keys(error: Mapping[str, Any], value: Any) -> tuple[object, ...]:
    """Pydantic's location also names the members of unions, which are not in the payload."""
    keys = []
    for position, key in enumerate(error["loc"], 1):
        if hints.has_fields(type(value)):
            value = as_mapping(value)
        is_index = isinstance(value, list | tuple) and isinstance(key, int) and key < len(value)
        if is_index or (isinstance(value, Mapping) and key in value):
            keys.append(key)
            value = value[key]
        elif position == len(error["loc"]) and error["type"] == "missing":
            keys.append(key)
    return tuple(keys)


def _message(error: Mapping[str, Any]) -> str:
    is_pydantics_own = "url" in error
    if is_pydantics_own and _QUOTING.isdisjoint(error.get("ctx", ())):
        return _OUR_WORDS.get(error["type"]) or str(error["msg"])
    return f"was refused with {error['type']}"
