"""Writing a typed value so that the receiver builds an equal one, or refusing to.

A class can write and read differently in more ways than could be listed, so the form is built
again here and compared.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, get_args

from cattrs import Converter

from .._values.errors import RegistrationError
from . import hints
from .aliases import placed, read_path, written_key
from .building import payload_builder
from .differences import require_equal
from .faults import PayloadError, payload_error
from .fields import as_mapping, fields_of


def instance_form(converter: Converter, value: Any, written: Any) -> Any:
    """The form of `value` for a receiver whose type is unknown, and may be the same class or none.

    So `written` keeps its keys, and stays as it is if it cannot be built: that is no silent fault.
    """
    cls: type = type(value)
    form = _as_read(value, written, is_known=False)
    try:
        built = _builder(converter, cls)(form)
    except (PayloadError, RegistrationError):
        return written
    require_equal(value, built)
    return form


def input_form(converter: Converter, given: Any, written: Any, type_: Any) -> Any:
    """The form from which `input=type_` builds what it would build from `given`."""
    if written == given:
        return written
    try:
        wanted = _builder(converter, type_)(given)
    except (PayloadError, RegistrationError):  # the receiver's converter will have its say
        return given
    return _checked(converter, _as_read(given, written, is_known=True), type_, wanted)


def output_form(converter: Converter, built: Any, written: Any, type_: Any) -> Any:
    """The form from which `type_` is built to a value that equals this one."""
    return _checked(converter, _as_read(built, written, is_known=True), type_, built)


def _checked(converter: Converter, form: Any, type_: Any, wanted: Any) -> Any:
    try:
        built = _builder(converter, type_)(form)
    except PayloadError as error:
        keys, message = error.faults[0]
        reason = f"Its type would not read this back ({message}). Check how it is written."
        raise payload_error(reason, *keys) from None
    require_equal(wanted, built, type_)
    return form


@lru_cache(maxsize=512)
def _builder(converter: Converter, type_: Any) -> Callable[[Any], Any]:
    return payload_builder(converter, type_, forbid_extra=False)


def _as_read(value: Any, form: Any, *, is_known: bool) -> Any:
    """`form`, with each field of a pydantic class where that class looks for it.

    If the receiver's type `is_known`, what was never set is left out, so that it stays unset.
    """
    if getattr(value, "__pydantic_root_model__", False):
        return _as_read(value.root, form, is_known=is_known)
    if isinstance(form, list) and isinstance(value, hints.ORDERED) and len(form) == len(value):
        return [_as_read(*pair, is_known=is_known) for pair in zip(value, form, strict=True)]
    if isinstance(form, dict) and isinstance(value, Mapping) and len(form) == len(value):
        pairs = zip(value.values(), form.items(), strict=True)
        return {key: _as_read(item, part, is_known=is_known) for item, (key, part) in pairs}
    if isinstance(form, dict) and hints.is_pydantic_class(type(value)):
        return _fields_as_read(value, form, is_known)
    if isinstance(form, dict) and hints.is_record(type(value)):
        fields = as_mapping(value)
        unread = _wrongly_none(value.__class__) if is_known else ()
        return {
            key: _as_read(fields.get(key), part, is_known=is_known)
            for key, part in form.items()
            if part is not None or key not in unread
        }
    return form


@lru_cache(maxsize=512)
def _wrongly_none(cls: type) -> list[str]:
    """Fields like `size: int = None`, which take None only by being left out."""
    with suppress(RegistrationError):
        fields = fields_of(cls)
        return [one.name for one in fields if one.default is None and not hints.is_union(one.type_)]
    return []


def _fields_as_read(value: Any, form: dict[str, Any], is_known: bool) -> Any:
    cls, fields = type(value), as_mapping(value)
    keys = {name: written_key(cls, name) for name in fields}
    readable = form
    if is_known or hints.pydantic_config(cls).get("extra") in ("allow", "forbid"):
        dropped = {*keys.values(), *_computed_keys(cls)}
        readable = {key: part for key, part in form.items() if key not in dropped}
    for name, key in keys.items():
        if key in form and not (is_known and _is_unset(value, name)):
            part = _as_read(fields[name], form[key], is_known=is_known)
            readable = placed(readable, read_path(cls, name), part)
    return readable


def _computed_keys(cls: Any) -> list[str]:
    decorators = cls.__pydantic_decorators__.computed_fields
    return [each.info.alias or name for name, each in decorators.items()]


def _is_unset(value: Any, name: str) -> bool:
    """Whether a model's field holds what its class would give it anyway."""
    field = hints.pydantic_fields(type(value))[name]
    # A Literal of one value tells a union's members apart, so it is written even if unset.
    is_tag = hints.is_literal(field.annotation) and len(get_args(field.annotation)) == 1
    if hints.is_model(type(value)) and name not in value.model_fields_set and not is_tag:
        with suppress(ValueError):  # a factory that needs the other fields
            return bool(getattr(value, name) == field.get_default(call_default_factory=True))
    return False
