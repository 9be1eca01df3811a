"""Pydantic's types, which validate by its rules. It is imported only once such a type is met."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from itertools import islice
from typing import Any

from .._values.errors import RegistrationError
from . import hints
from .aliases import by_read_keys
from .faults import MAX_FAULTS, MISSING, UNKNOWN_KEY, PayloadError, wrong_type
from .fields import as_mapping
from .markers import has_core_schema, markers_of, needs_pydantic
from .pydantic_keys import PydanticKeys

_OUR_WORDS = {
    "missing": MISSING,
    "extra_forbidden": UNKNOWN_KEY,
    "unexpected_keyword_argument": UNKNOWN_KEY,
}
# The parts of pydantic's own messages that come from the value.
_QUOTING = frozenset({"error", "tag", "tz_actual", "encoding_error", "attribute"})
_SAME_IN_JSON = ("str", "int", "float", "bool")
# The parts of a core schema that hold users' data, or apply only when asked for.
_NOT_RULES = ("default", "metadata", "serialization", "strict_schema")


def is_for_pydantic(type_: Any) -> bool:
    if hints.is_pydantic_class(type_):
        return True
    is_marked = hints.is_pydantic_alias(type_) or any(map(needs_pydantic, markers_of(type_)))
    cls = hints.instance_class(type_)
    is_custom_class = has_core_schema(cls) and not hints.has_fields(cls)
    return (is_marked or is_custom_class) and _can_adapt(type_)


def _can_adapt(type_: Any) -> bool:
    """Pydantic may be absent, or may not know a class inside, such as one of attrs."""
    if find_spec("pydantic") is None:
        return False
    try:
        adapter_for(type_)
    except (TypeError, RuntimeError, NameError):
        return False
    return True


@lru_cache(maxsize=512)
def adapter_for(type_: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(type_)


def pydantic_hook(type_: Any, *, forbid_extra: bool) -> Callable[[Any, Any], Any]:
    _require_complete(type_)
    if hints.is_model(type_):  # by its own methods, which it may override
        from_python, from_json = type_.model_validate, type_.model_validate_json
    else:
        from_python, from_json = (
            (adapter := adapter_for(type_)).validate_python,
            adapter.validate_json,
        )
    options = _forbidding(type_, from_python) if forbid_extra else {}
    cls = hints.class_of(type_) if hints.is_pydantic_class(type_) else None
    is_strict = bool(cls and hints.pydantic_config(cls).get("strict"))
    has_strict_part = any(
        rule.get("strict") is True and rule.get("type") not in _SAME_IN_JSON
        for rule in _rules_in(type_)
    )
    keys = PydanticKeys(_rules_in(type_))

    def build(value: Any, _: Any) -> Any:
        built = validate(value)
        if faults := keys.faults(value, built):
            raise PayloadError(faults)
        return built

    def validate(value: Any) -> Any:
        try:
            if cls and hints.has_fields(type(value)) and not isinstance(value, cls):
                value = by_read_keys(cls, as_mapping(value))
                return from_python(value, from_attributes=True, **options)
            # What is strict takes JSON forms, such as a date's, only from JSON text.
            text = _json_text(value) if has_strict_part else None
            if text is not None and (is_strict or json.loads(text) == value):
                return from_json(text, **options)
            return from_python(value, **options)
        except ValueError as error:
            raise translated(error, value) from None

    return build


def pydantic_checker(type_: Any) -> Callable[[Any], object] | None:
    """Checks a value that is built already, where that takes no validator of the user's."""
    is_class = hints.instance_class(type_) is not None
    rules = (str(rule.get("type")) for rule in _rules_in(type_))
    if not is_class and any(name.startswith("function") or name == "json" for name in rules):
        return None
    validate = adapter_for(type_).validate_python

    def check(value: Any) -> None:
        try:
            built = validate(value, strict=is_class or None)
        except ValueError as error:
            raise translated(error, value) from None
        if is_class and not isinstance(value, type(built)):  # such as a bare str for a SecretStr
            raise wrong_type(hints.name_of(type_), value)

    return check


def _rules_in(type_: Any) -> Iterator[Mapping[str, Any]]:
    """Each node of the type's core schema, with the configs of the classes in it."""
    pending, seen = [adapter_for(type_).core_schema], set()
    while pending:
        node = pending.pop()
        if isinstance(node, dict) and id(node) not in seen:
            seen.add(id(node))
            yield node
            is_rule = isinstance(node.get("type"), str)  # else its keys are the names of fields
            pending += [part for key, part in node.items() if not is_rule or key not in _NOT_RULES]
        elif isinstance(node, list | tuple):
            pending += node


def _json_text(value: Any) -> str | None:
    with suppress(TypeError, ValueError):
        return json.dumps(value)
    return None


def translated(error: Exception, value: Any) -> Exception:
    """Pydantic's verdict on `value` as a `PayloadError`, and any other exception as it is."""
    if not (type(error).__module__.startswith("pydantic") and hasattr(error, "errors")):
        return error
    found = islice(error.errors(), MAX_FAULTS + 1)
    return PayloadError([(_keys(one, value), _message(one)) for one in found])


def _require_complete(type_: Any) -> None:
    cls = hints.class_of(type_)
    try:
        if hints.is_model(cls):
            cls.model_rebuild()
        elif hints.is_pydantic_class(cls):
            from pydantic.dataclasses import rebuild_dataclass

            rebuild_dataclass(cls)
    except NameError as error:
        rebuild = "{}.model_rebuild()" if hints.is_model(cls) else "rebuild_dataclass({})"
        raise RegistrationError(
            f"An annotation of {cls.__name__} cannot be resolved ({error.name!r} is not "
            f"defined). Define it, then call {rebuild.format(cls.__name__)}."
        ) from error


def _forbidding(type_: Any, validate: Callable[..., Any]) -> dict[str, str]:
    if "extra" not in inspect.signature(validate).parameters:
        raise RegistrationError(
            f"forbid_extra needs pydantic 2.12 or later for {hints.name_of(type_)}. Upgrade it, "
            "or drop forbid_extra and set extra='forbid' in the model's config."
        )
    return {"extra": "forbid"}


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
