"""Lists, sets, tuples and mappings."""

import json
from collections import deque
from itertools import repeat
from typing import TYPE_CHECKING, Any

from .._values.errors import RegistrationError
from . import kinds
from .faults import Fault, PayloadError, collect, expected, payload_error
from .fields import as_mapping, fields_of
from .hooks import Hook, hook_for

if TYPE_CHECKING:
    from cattrs import Converter

ORDERED = (list, tuple, deque)


def array_hook(kind: Any, converter: "Converter") -> Hook:
    if (items := kinds.fixed_items(kind)) is not None:
        return _fixed_hook(items, len(items), lambda *built: built, converter)
    container = kinds.ARRAYS[kinds.class_of(kind)]
    item = kinds.item_kind(kind)
    accepted: tuple[type, ...] = ORDERED
    if container in (set, frozenset):
        accepted += (set, frozenset)
        _require_hashable(item, kind)
    steps = repeat((hook_for(converter, item), item))

    def build(value: Any, _: Any) -> Any:
        if not isinstance(value, accepted):
            raise expected("a list", value)
        return container(_built_items(value, steps))

    return build


def named_tuple_hook(kind: Any, converter: "Converter") -> Hook:
    fields = fields_of(kind)
    least = sum(field.required for field in fields)
    return _fixed_hook([field.kind for field in fields], least, kinds.class_of(kind), converter)


def _fixed_hook(items: Any, least: int, make: Any, converter: "Converter") -> Hook:
    steps = [(hook_for(converter, item), item) for item in items]
    length = f"{least} to {len(steps)}" if least < len(steps) else str(least)

    def build(value: Any, _: Any) -> Any:
        if not isinstance(value, ORDERED):
            raise expected("a list", value)
        if not least <= len(value) <= len(steps):
            raise payload_error(f"expected a list of length {length}")
        return make(*_built_items(value, steps))

    return build


def _built_items(values: Any, steps: Any) -> list[Any]:
    built = []
    faults: list[Fault] = []
    for index, (value, (hook, kind)) in enumerate(zip(values, steps, strict=False)):
        try:
            built.append(hook(value, kind))
        except Exception as error:
            collect(faults, error, index)
    if faults:
        raise PayloadError(faults)
    return built


def mapping_hook(kind: Any, converter: "Converter") -> Hook:
    container = kinds.MAPPINGS[kinds.class_of(kind)]
    key_kind, item_kind = kinds.key_and_value_kinds(kind)
    _require_hashable(key_kind, kind)
    key_hook, item_hook = hook_for(converter, key_kind), hook_for(converter, item_kind)

    def build(value: Any, _: Any) -> Any:
        built = container()
        faults: list[Fault] = []
        for key, item in as_mapping(value).items():
            try:
                item = item_hook(item, item_kind)
            except Exception as error:
                collect(faults, error, key)
            try:
                if (built_key := _built_key(key, key_hook, key_kind)) in built:
                    raise payload_error("is another spelling of an earlier key")
                built[built_key] = item
            except Exception as error:
                collect(faults, error, key)
        if faults:
            raise PayloadError(faults)
        return built

    return build


def _built_key(key: Any, hook: Hook, kind: Any) -> Any:
    """JSON has only strings for keys, so here alone "7" is the JSON form of 7."""
    try:
        return hook(key, kind)
    except PayloadError as error:
        try:
            if json.dumps(parsed := json.loads(key)) == key:
                return hook(parsed, kind)
        except (TypeError, ValueError):
            pass
        raise PayloadError([((), f"as a key, {message}") for _, message in error.faults]) from None


def _require_hashable(item: Any, kind: Any) -> None:
    cls = kinds.instance_class(kinds.bare(item))
    if cls and cls.__hash__ is None:
        raise RegistrationError(
            f"{kinds.kind_name(kind)} cannot be built, as {kinds.kind_name(item)} is not "
            "hashable. Use a list to hold it, or a tuple or frozen class in its place."
        )
