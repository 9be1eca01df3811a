"""Checking an instance against its annotations, which attrs and dataclasses do not do.

Nothing is converted or copied, and none of the class's or the host's code runs again.
"""

from collections.abc import Callable, Collection, Iterable
from decimal import Decimal
from typing import Any, get_args

from .._values.errors import RegistrationError
from . import hints
from .constraints import check_limits, limits_of
from .faults import MISSING, Fault, PayloadError, collect, payload_error, wrong_type
from .fields import ABSENT, fields_of
from .pydantic_types import is_for_pydantic, pydantic_checker
from .recursion import made_once
from .scalars import SCALARS, is_choice, is_instance, not_a_choice, plain_scalar

Check = Callable[[Any], object]
Parts = Callable[[Any], Iterable[tuple[object, Any, Check]]]  # each part's key, value and check


def checker(type_: Any) -> Check:
    """A function that raises `PayloadError` unless its argument already is of this type."""
    return made_once((checker, type_), lambda: _new_checker(type_))


def _new_checker(type_: Any) -> Check:
    if (inner := hints.unwrapped(type_)) is not type_:
        return _wrapper_checker(type_, checker(inner))
    if is_for_pydantic(type_) and not hints.is_pydantic_class(type_):
        return pydantic_checker(type_) or _accept
    if hints.is_union(type_):
        return _union_checker(type_)
    if hints.is_literal(type_):
        return lambda value: _check_literal(plain_scalar(value), get_args(type_))
    if type_ is float:
        return lambda value: SCALARS[float](plain_scalar(value), float)
    if (cls := hints.instance_class(type_)) is None:
        return _accept
    parts = _parts(type_, cls)
    name = hints.name_of(cls)

    def check(value: Any) -> None:
        if type(value) is not cls and not is_instance(plain_scalar(value), cls):
            raise wrong_type(name, value)
        if cls is Decimal:
            SCALARS[Decimal](value, Decimal)
        if parts:
            faults: list[Fault] = []
            for key, part, check_part in parts(value):
                try:
                    check_part(part)
                except Exception as error:
                    collect(faults, error, key)
            if faults:
                raise PayloadError(faults)

    return check


def _accept(_: Any) -> None:
    pass


def _wrapper_checker(type_: Any, check_inner: Check) -> Check:
    limits = limits_of(type_)
    check_markers = is_for_pydantic(type_) and pydantic_checker(type_)

    def check(value: Any) -> None:
        check_inner(value)
        check_limits(value, limits)
        if check_markers:
            check_markers(value)

    return check if limits or check_markers else check_inner


def _check_literal(value: Any, choices: tuple[Any, ...]) -> None:
    if not any(isinstance(value, type(one)) and is_choice(value, one) for one in choices):
        raise not_a_choice(choices)


def _union_checker(type_: Any) -> Check:
    checks = [checker(member) for member in hints.union_members(type_)]

    def check(value: Any) -> None:
        inner = None
        for check_member in checks:
            try:
                check_member(value)
                return
            except PayloadError as error:
                if error.faults[0][0]:  # the class was right, and a part of it wrong
                    inner = error
        raise inner or wrong_type(hints.name_of(type_), value)

    return check


def _parts(type_: Any, cls: type) -> Parts | None:
    if hints.is_pydantic_class(cls):  # it checked its fields when it was made
        return None
    if hints.is_row(cls):
        return None
    if hints.is_record(type_) or hints.is_typed_dict(type_) or hints.is_named_tuple(type_):
        return _field_parts(type_)
    if cls in hints.MAPPINGS:
        checks = [checker(one) for one in hints.key_and_value_types(type_)]
        return lambda value: (
            (pair[0], part, check)
            for pair in value.items()
            for part, check in zip(pair, checks, strict=True)
        )
    if (items := hints.fixed_items(type_)) is not None:
        fixed = [checker(item) for item in items]
        return lambda value: _fixed_parts(value, fixed)
    if cls in hints.ARRAYS:
        check_item = checker(hints.item_type(type_))
        return lambda value: _array_parts(value, check_item)
    return None


def _field_parts(type_: Any) -> Parts | None:
    try:
        fields = [
            (field, hints.always_valid_class(field.type_), checker(field.type_))
            for field in fields_of(type_)
        ]
    except RegistrationError:
        return None  # a class that a host's hook builds need not have annotations that resolve
    is_dict = hints.is_typed_dict(type_)

    def parts(value: Any) -> Iterable[tuple[object, Any, Check]]:
        for field, as_is, check in fields:
            part = value.get(field.name, ABSENT) if is_dict else getattr(value, field.name, ABSENT)
            if part is ABSENT:  # in a class, that is an InitVar
                if is_dict and field.required:
                    yield field.name, part, _report_missing
            elif type(part) is not as_is and part is not field.default:
                yield field.name, part, check

    return parts


def _report_missing(_: Any) -> None:
    raise payload_error(MISSING)


def _fixed_parts(value: Any, checks: list[Check]) -> Iterable[tuple[object, Any, Check]]:
    if len(value) != len(checks):
        raise payload_error(f"expected a tuple of length {len(checks)}")
    return zip(range(len(checks)), value, checks, strict=True)


def _array_parts(value: Any, check: Check) -> Iterable[tuple[object, Any, Check]]:
    # A string is a Sequence[str] to Python, and an iterator would be used up by looking.
    if isinstance(value, str | bytes) or not isinstance(value, Collection):
        raise wrong_type("a list", value)
    return ((index, item, check) for index, item in enumerate(value))
