"""Writing a typed value so that the receiver builds an equal one, or refusing to.

A class can write and read differently in more ways than could be listed, so each form is built
again here and compared.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, get_args

from cattrs import Converter

from .._values.errors import RegistrationError, WireError
from . import hints
from .aliases import placed, read_path, written_key
from .building import payload_builder
from .containers import ORDERED
from .differences import first_difference
from .faults import Fault, PayloadError
from .fields import ABSENT, Field, as_mapping, fields_of

Write = Callable[[Any, Any], Any]  # gives the plain JSON data of a value and its type


def with_read_keys(value: Any, written: Any) -> Any:
    """`written`, and each field also under the key that its class reads. Nothing is built."""
    return _filled_from(written, _as_read(value, written, is_known=False))


def _filled_from(form: Any, other: Any) -> Any:
    if isinstance(form, dict) and isinstance(other, dict):
        return {key: _filled_from(part, other.get(key)) for key, part in form.items()} | {
            key: part for key, part in other.items() if key not in form
        }
    if isinstance(form, list) and isinstance(other, list) and len(form) == len(other):
        return list(map(_filled_from, form, other))
    return form


def instance_form(converter: Converter, value: Any, written: Any) -> Any:
    """The form of `value` for a receiver whose type is unknown, and may be the same class or none.

    So `written` keeps its keys, and stays as it is if it cannot be built: that is no silent fault.
    """
    cls: type = type(value)
    if not hints.has_fields(cls):
        return written
    try:
        build = _builder(converter, cls)
    except RegistrationError:
        return written
    fault = None
    for form in _forms(value, written, is_known=False):
        with suppress(PayloadError):
            if not (fault := first_difference(value, build(form), cls, any_is_json=True)):
                return form
    if fault:
        raise PayloadError([fault])
    return written


def input_form(converter: Converter, given: Any, type_: Any, write: Write) -> Any:
    """The form from which `input=type_` builds what it would build from `given`."""
    written = ABSENT
    with suppress(WireError, ValueError):
        if (written := write(given, Any)) == given:
            return written
    try:
        built = _builder(converter, type_)(given)
    except (PayloadError, RegistrationError):  # the receiver's converter will have its say
        return given
    # Data that is not built yet is best sent so: a validator then sees it once, as it does locally.
    if written is not ABSENT:
        for form in _forms(given, written, is_known=True):
            if not _first_fault(converter, built, type_, form):
                return form
    return output_form(converter, built, type_, write)


def output_form(converter: Converter, built: Any, type_: Any, write: Write) -> Any:
    """The form from which `type_` is built to a value that equals this one."""
    faults = []
    for written in _writings(built, type_, write):
        for form in _forms(built, written, is_known=True):
            if not (fault := _first_fault(converter, built, type_, form)):
                return form
            faults.append(fault)
    raise PayloadError(faults)


def _writings(value: Any, type_: Any, write: Write) -> Iterator[Any]:
    with suppress(WireError):
        yield write(value, Any)
    yield write(value, type_)  # a set or a NewType has its form only by its type


def _forms(value: Any, written: Any, *, is_known: bool) -> Iterator[Any]:
    """The forms to try, best first. An unknown receiver may rely on the usual one."""
    if not is_known:
        yield written
    yield _as_read(value, written, is_known=is_known)
    if is_known:
        yield written  # a hook or a serialiser may have keys of its own


def _first_fault(converter: Converter, value: Any, type_: Any, form: Any) -> Fault | None:
    try:
        built = _builder(converter, type_)(form)
    except PayloadError as error:
        keys, message = error.faults[0]
        return keys, f"Its type would not read this back ({message}). Check how it is written."
    return first_difference(value, built, type_)


@lru_cache(maxsize=512)
def _builder(converter: Converter, type_: Any) -> Callable[[Any], Any]:
    return payload_builder(converter, type_, forbid_extra=False)


def _as_read(value: Any, form: Any, *, is_known: bool) -> Any:
    """`form`, with each field where its class looks for it.

    If the receiver's type `is_known`, what was never set is left out, so that it stays unset.
    """
    if getattr(value, "__pydantic_root_model__", False):
        return _as_read(value.root, form, is_known=is_known)
    if isinstance(form, list) and isinstance(value, ORDERED) and len(form) == len(value):
        return [_as_read(*pair, is_known=is_known) for pair in zip(value, form, strict=True)]
    if isinstance(form, dict) and isinstance(value, Mapping) and len(form) == len(value):
        pairs = zip(value.values(), form.items(), strict=True)
        return {key: _as_read(item, part, is_known=is_known) for item, (key, part) in pairs}
    if isinstance(form, dict) and hints.has_fields(type(value)):
        return _fields_as_read(value, form, is_known)
    return form


def _fields_as_read(value: Any, form: dict[str, Any], is_known: bool) -> Any:
    cls, fields = type(value), as_mapping(value)
    is_pydantic = hints.is_pydantic_class(cls)
    keys = {name: written_key(cls, name) if is_pydantic else name for name in fields}
    readable = form
    if is_known or (is_pydantic and hints.pydantic_config(cls).get("extra") in ("allow", "forbid")):
        dropped = {*keys.values(), *_computed_keys(cls)}
        readable = {key: part for key, part in form.items() if key not in dropped}
    unset = set(_unset_fields(value)) if is_known else ()
    for name, key in keys.items():
        if key in form and name not in unset:
            part = _as_read(fields[name], form[key], is_known=is_known)
            readable = placed(readable, read_path(cls, name) if is_pydantic else [name], part)
    return readable


def _computed_keys(cls: Any) -> list[str]:
    decorators = getattr(getattr(cls, "__pydantic_decorators__", None), "computed_fields", {})
    return [each.info.alias or name for name, each in decorators.items()]


def _unset_fields(value: Any) -> Iterator[str]:
    """The fields that hold what their class would give them anyway."""
    cls: type = type(value)
    for field in _fields_but_tags(cls):
        held = getattr(value, field.name, ABSENT)
        if not hints.is_model(cls):
            if held is field.default:
                yield field.name
        elif field.name not in value.model_fields_set:
            info = hints.pydantic_fields(cls)[field.name]
            with suppress(ValueError):  # a factory that needs the other fields
                if held == info.get_default(call_default_factory=True):
                    yield field.name


@lru_cache(maxsize=512)
def _fields_but_tags(cls: type) -> list[Field]:
    """A Literal of one value tells a union's members apart, so it is written even if unset."""
    with suppress(RegistrationError):
        return [
            field
            for field in fields_of(cls)
            if not (hints.is_literal(field.type_) and len(get_args(field.type_)) == 1)
        ]
    return []
