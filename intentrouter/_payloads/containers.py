"""Lists, sets, tuples and mappings."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from cattrs import Converter

from .._values.errors import RegistrationError
from . import hints
from .constraints import require_plain_default
from .faults import Fault, PayloadError, collect, payload_error, wrong_type
from .fields import as_mapping, fields_of
from .hooks import Hook, class_taken_as_is, hook_for


def array_hook(type_: Any, converter: Converter) -> Hook:
    if (items := hints.fixed_items(type_)) is not None:
        return _fixed_hook(items, len(items), lambda *built: built, converter)
    container = hints.ARRAYS[hints.class_of(type_)]
    item = hints.item_type(type_)
    accepted: tuple[type[Iterable[Any]], ...] = hints.ORDERED
    if container in (set, frozenset):
        accepted += (set, frozenset)
        _require_hashable(item, type_)
    hook = hook_for(converter, item)
    as_is = class_taken_as_is(hook, item)

    def build(value: Any, _: Any) -> Any:
        if not isinstance(value, accepted):
            raise wrong_type("a list", value)
        built = []
        faults: list[Fault] = []
        for index, each in enumerate(value):
            try:
                built.append(each if type(each) is as_is else hook(each, item))
            except Exception as error:
                collect(faults, error, index)
        if faults:
            raise PayloadError(faults)
        return built if container is list else container(built)

    return build


def named_tuple_hook(type_: Any, converter: Converter) -> Hook:
    fields = fields_of(type_)
    for field in fields:
        require_plain_default(field.default)
    least = sum(field.required for field in fields)
    return _fixed_hook([field.type_ for field in fields], least, hints.class_of(type_), converter)


def _fixed_hook(items: Any, least: int, make: Any, converter: Converter) -> Hook:
    steps = [(hook_for(converter, item), item) for item in items]
    length = f"{least} to {len(steps)}" if least < len(steps) else str(least)

    def build(value: Any, _: Any) -> Any:
        if not isinstance(value, hints.ORDERED):
            raise wrong_type("a list", value)
        if not least <= len(value) <= len(steps):
            raise payload_error(f"expected a list of length {length}")
        return make(*_built_items(value, steps))

    return build


def _built_items(values: Any, steps: Any) -> list[Any]:
    built = []
    faults: list[Fault] = []
    for index, (value, (hook, type_)) in enumerate(zip(values, steps, strict=False)):
        try:
            built.append(hook(value, type_))
        except Exception as error:
            collect(faults, error, index)
    if faults:
        raise PayloadError(faults)
    return built


def mapping_hook(type_: Any, converter: Converter) -> Hook:
    container = hints.MAPPINGS[hints.class_of(type_)]
    key_type, item_type = hints.key_and_value_types(type_)
    _require_hashable(key_type, type_)
    key_hook, item_hook = hook_for(converter, key_type), hook_for(converter, item_type)

    def build(value: Any, _: Any) -> Any:
        built = container()
        faults: list[Fault] = []
        for key, item in as_mapping(value).items():
            try:
                item = item_hook(item, item_type)
            except Exception as error:
                collect(faults, error, key)
            try:
                if (built_key := _built_key(key, key_hook, key_type)) in built:
                    raise payload_error("is another spelling of an earlier key")
                built[built_key] = item
            except Exception as error:
                collect(faults, error, key)
        if faults:
            raise PayloadError(faults)
        return built

    return build


def _built_key(key: Any, hook: Hook, type_: Any) -> Any:
    """JSON has only strings for keys, so here alone "7" is the JSON form of 7."""
    try:
        try:
            return hook(key, type_)
        except PayloadError:
            if (parsed := _parsed_key(key)) is key:
                raise
            return hook(parsed, type_)
    except PayloadError as error:
        raise PayloadError([((), f"as a key, {message}") for _, message in error.faults]) from None


def _parsed_key(key: Any) -> Any:
    with suppress(TypeError, ValueError):
        if json.dumps(parsed := json.loads(key)) == key:
            return parsed
    return key


def _require_hashable(item: Any, type_: Any) -> None:
    cls = hints.instance_class(hints.without_wrappers(item))
    if cls and cls.__hash__ is None:
        raise RegistrationError(
            f"{hints.name_of(type_)} cannot be built, as {hints.name_of(item)} is not "
            "hashable. Use a list to hold it, or a tuple or frozen class in its place."
        )
