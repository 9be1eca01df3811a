"""Finding the constraints in a type that nobody enforces, for `router.check()`."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_args

from cattrs import Converter

from .._values.errors import RegistrationError
from .._values.text import type_name
from . import hints
from .fields import fields_of
from .hooks import HostHook, hook_for, is_built_by_pydantic
from .markers import is_field_info, markers_of, needs_pydantic

_USE_A_MODEL = "Make the class a pydantic model, or check the value in the class or the agent."


def unenforced_constraints(converter: Converter, types: list[Any]) -> Iterator[str]:
    """A sentence for each, with the remedy."""
    seen: set[Any] = set()
    for type_ in map(hints.made_hashable, types):
        yield from _search(converter, type_, "its payload type", seen)


def _search(converter: Converter, type_: Any, where: str, seen: set[Any]) -> Iterator[str]:
    if (type_, where) in seen or hints.is_literal(type_):
        return
    seen.add((type_, where))
    if any(is_field_info(each) and _has_alias(each) for each in markers_of(type_)):
        yield f"{where} has an alias, which only pydantic's classes read. Make the class a model."
    if is_built_by_pydantic(converter, type_):
        return
    for name in _ignored_markers(type_):
        yield f"{where} has {name} in Annotated, which is not enforced. {_USE_A_MODEL}"
    if (inner := hints.unwrapped(type_)) is not type_:
        yield from _search(converter, inner, where, seen)
    elif hints.has_fields(type_) or hints.is_named_tuple(type_):
        yield from _search_fields(converter, type_, seen)
    else:
        for argument in get_args(type_):
            yield from _search(converter, argument, where, seen)


def _search_fields(converter: Converter, type_: Any, seen: set[Any]) -> Iterator[str]:
    if type_ in seen:
        return
    seen.add(type_)
    with suppress(RegistrationError):  # it is a part of something that a host's hook builds
        if not isinstance(hook_for(converter, type_), HostHook):
            for field in fields_of(type_):
                where = f"{hints.class_of(type_).__name__}.{field.name}"
                if is_field_info(field.default):
                    yield (
                        f"{where} has pydantic's Field(...) as its default, which only pydantic's "
                        "classes understand. Put it in Annotated, or make the class a model."
                    )
                yield from _search(converter, field.type_, where, seen)


def _has_alias(field_info: Any) -> bool:
    return bool(field_info.alias or field_info.validation_alias or field_info.serialization_alias)


def _ignored_markers(type_: Any) -> Iterator[str]:
    for marker in markers_of(type_):
        if getattr(marker, "pattern", None) is not None:
            yield "a pattern"
        elif type_name(marker) == "Timezone" or getattr(marker, "tz", None) is not None:
            yield "a time zone"
        elif needs_pydantic(marker) or type_name(marker) == "Predicate":
            yield type_name(marker)
