"""attrs classes, dataclasses and TypedDicts."""

import inspect
from types import SimpleNamespace
from typing import Any

import attrs
from cattrs import Converter

from .._values.errors import RegistrationError
from . import hints
from .constraints import require_plain_default
from .faults import MISSING, UNKNOWN_KEY, Fault, PayloadError, collect, payload_error, wrong_type
from .fields import ABSENT, Field, as_mapping, field_names, fields_of
from .hooks import Hook, class_taken_as_is, hook_for
from .instances import checker
from .misspellings import Misspellings
from .pydantic_types import translated


def record_hook(type_: Any, converter: Converter) -> Hook:
    cls = hints.class_of(type_)
    fields = fields_of(type_)
    steps = [_step(cls, field, converter) for field in fields]
    known = {*field_names(cls), *(field.name for field in fields)}
    misspellings = Misspellings({field.name: field.name for field in fields}, known)
    forbid_extra = converter.forbid_extra_keys
    is_class = not hints.is_typed_dict(cls)
    if is_class:
        _require_constructor(cls, fields)
    check = checker(type_)

    def build(value: Any, _: Any) -> Any:
        data = value
        if type(value) is not dict:
            if is_class and isinstance(value, cls):
                check(value)
                return value
            data = as_mapping(value)
        arguments = {}
        faults: list[Fault] = []
        for name, alias, as_is, hook, field in steps:
            try:
                if (item := data.get(name, ABSENT)) is not ABSENT:
                    arguments[alias] = item if type(item) is as_is else hook(item, field.type_)
                elif field.required:
                    raise payload_error(MISSING)
            except Exception as error:
                collect(faults, error, name)
        if data is not value and fields and not (arguments or faults):
            raise wrong_type(cls.__name__, value)  # another class, with no field in common
        if forbid_extra:
            for key in data:
                if key not in known:
                    collect(faults, payload_error(UNKNOWN_KEY), key)
        elif len(arguments) < len(steps) and misspellings.may_be_in(data):
            faults += misspellings.faults(data, known - data.keys())
        if faults:
            raise PayloadError(faults + _refused_fields(cls, arguments))
        try:
            return cls(**arguments)
        except Exception as error:
            raise _constructor_error(cls, arguments, error) from None

    return build


def _step(cls: type, field: Field, converter: Converter) -> tuple[str, str, Any, Hook, Field]:
    try:
        require_plain_default(field.default)
        hook = hook_for(converter, field.type_)
    except RegistrationError as error:
        raise RegistrationError(f"{cls.__name__}.{field.name}: {error}") from error.__cause__
    return field.name, field.alias, class_taken_as_is(hook, field.type_), hook, field


def lacks_constructor(type_: Any) -> bool:
    """Whether it is a record that is abstract, or whose `__init__` takes other than its fields."""
    if not hints.is_record(type_) or hints.is_pydantic_class(type_):
        return False
    fields = fields_of(type_)
    try:
        _require_constructor(hints.class_of(type_), fields)
    except RegistrationError:
        return True
    return False


def _require_constructor(cls: Any, fields: list[Field]) -> None:
    try:
        if inspect.isabstract(cls):
            raise TypeError("it is abstract")
        inspect.signature(cls.__init__).bind(None, **{field.alias: None for field in fields})
    except TypeError as error:
        raise RegistrationError(
            f"{cls.__name__} cannot be built from its fields ({error}). {hints.hook_advice(cls)}"
        ) from None


def _constructor_error(cls: Any, arguments: dict[str, Any], error: Exception) -> PayloadError:
    faults = _refused_fields(cls, arguments)
    if not faults:
        collect(faults, translated(error, arguments))  # it may extend a pydantic dataclass
    return PayloadError(faults)


def _refused_fields(cls: Any, arguments: dict[str, Any]) -> list[Fault]:
    """An attrs constructor stops at the first refusal, and does not say which field it was."""
    if not attrs.has(cls):
        return []
    faults: list[Fault] = []
    given = [field for field in attrs.fields(cls) if field.alias in arguments]
    held = {}
    for field in given:
        try:
            value = arguments[field.alias]
            if not isinstance(field.converter, attrs.Converter):  # those may need the instance
                held[field.name] = field.converter(value) if field.converter else value
        except Exception as error:
            collect(faults, error, field.name)
    stand_in = SimpleNamespace(**held)
    for field in given:
        try:
            if field.validator and field.name in held:
                field.validator(stand_in, field, held[field.name])
        except AttributeError:
            pass  # it needs more of the instance than there is, so it has no verdict
        except Exception as error:
            collect(faults, error, field.name)
    return faults
