"""Unions: picking the member that a value is meant for."""

from collections import Counter
from collections.abc import Mapping
from itertools import combinations
from types import NoneType
from typing import Any, get_args

from cattrs import Converter

from .._values.errors import RegistrationError
from . import hints
from .faults import PayloadError, payload_error
from .fields import ABSENT, Field, as_mapping, fields_of
from .hooks import Hook, HostHook, hook_for
from .scalars import is_choice, not_a_choice, plain_scalar


class _Member:
    def __init__(self, type_: Any, converter: Converter) -> None:
        self.type_ = type_
        self.hook = hook_for(converter, type_)
        self.inner = hints.without_wrappers(type_)
        self.name = hints.name_of(self.inner)
        self.cls = hints.instance_class(self.inner)
        # What a host's hook or a pydantic RootModel takes cannot be read from the type.
        is_built_in = not isinstance(self.hook, HostHook)
        is_root = getattr(self.inner, "__pydantic_root_model__", False)
        is_row = hints.is_row(self.inner) and getattr(converter, "takes_any_class", False)
        self.has_fields = is_built_in and hints.has_fields(self.inner) and not (is_root or is_row)
        self.is_mapping = is_built_in and self.cls in hints.MAPPINGS and not self.has_fields
        self.is_array = is_built_in and (
            self.cls in hints.ARRAYS or hints.is_named_tuple(self.inner)
        )
        self.fields = {one.alias: one for one in fields_of(self.inner)} if self.has_fields else {}


def union_hook(type_: Any, converter: Converter) -> Hook:
    present = [member for member in get_args(type_) if member is not NoneType]
    if len(present) == 1:
        return _optional_hook(present[0], hook_for(converter, present[0]))

    members = [_Member(member, converter) for member in hints.union_members(type_)]
    _require_distinct(members, type_)
    classes = [member for member in members if member.has_fields]
    others = [member for member in members if not member.has_fields]
    tags = _tags(classes)

    def build(value: Any, _: Any) -> Any:
        value = plain_scalar(value)
        is_object = isinstance(value, Mapping) or hints.has_fields(type(value))
        if type(value) not in hints.JSON_TYPES:
            for member in classes:
                if member.cls and member.cls is not dict and isinstance(value, member.cls):
                    return member.hook(value, member.type_)
        # A value that needs no converting stays as it is: 3 in `float | int` is an int.
        candidates = sorted(others, key=lambda member: member.cls is not type(value))
        refusal = None
        if is_object and classes and not any(member.cls is type(value) for member in others):
            try:
                member = _best_class(classes, tags, as_mapping(value))
                return member.hook(value, member.type_)
            except PayloadError as error:
                refusal = error
        for member in candidates:
            try:
                return member.hook(value, member.type_)
            except RecursionError:
                raise
            except Exception as error:
                has_right_shape = member.is_array and isinstance(value, hints.ORDERED)
                has_right_shape = has_right_shape or (member.is_mapping and is_object)
                if has_right_shape and isinstance(error, PayloadError):
                    refusal = refusal or error
        raise refusal or payload_error(f"does not fit {_either(members)}")

    return build


def _optional_hook(type_: Any, hook: Hook) -> Hook:
    return lambda value, _: None if value is None else hook(value, type_)


def _either(members: list[_Member]) -> str:
    return " or ".join(member.name for member in members)


def _choices(field: Field | None) -> tuple[Any, ...]:
    type_ = field and hints.without_wrappers(field.type_)
    return get_args(type_) if hints.is_literal(type_) else ()


def _tags(classes: list[_Member]) -> list[str]:
    """The Literal fields that tell some two of the classes apart."""
    return sorted({key for pair in combinations(classes, 2) for key in _tags_between(*pair)})


def _tags_between(one: _Member, other: _Member) -> list[str]:
    tags = []
    for key, field in one.fields.items():
        ours, theirs = _choices(field), _choices(other.fields.get(key))
        if ours and theirs and not any(is_choice(a, b) for a in ours for b in theirs):
            tags.append(key)
    return tags


def _best_class(classes: list[_Member], tags: list[str], data: Mapping[Any, Any]) -> _Member:
    """Chosen by the keys alone: trying each would take exponential time on a deep payload."""
    ranks = [_rank(member, tags, data) for member in classes]
    best = [member for member, rank in zip(classes, ranks, strict=True) if rank == max(ranks)]
    tags_agree, _, is_complete, _ = max(ranks)
    if len(best) == 1 and (tags_agree or len(classes) == 1):
        return best[0]
    for key in tags:
        choices = [choice for member in classes for choice in _choices(member.fields.get(key))]
        if not any(is_choice(data.get(key, ABSENT), choice) for choice in choices):
            raise not_a_choice(choices, key)
    if tags_agree and is_complete:
        raise payload_error(f"could be {_either(best)}")
    raise payload_error(f"does not have the keys of {_either(best)}")


def _rank(member: _Member, tags: list[str], data: Mapping[Any, Any]) -> tuple[bool, int, bool, int]:
    verdicts: Counter[bool] = Counter()
    is_complete, known = True, 0
    for key, field in member.fields.items():
        value = data.get(key, data.get(field.name, ABSENT))
        if value is ABSENT:
            is_complete = is_complete and not field.required
            continue
        known += 1
        if key in tags and (choices := _choices(field)):
            verdicts[any(is_choice(value, choice) for choice in choices)] += 1
    return not verdicts[False], verdicts[True], is_complete, known


def _require_distinct(members: list[_Member], type_: Any) -> None:
    for one, other in combinations(members, 2):
        if remedy := _ambiguity(one, other) or _ambiguity(other, one):
            raise RegistrationError(
                f"In {hints.name_of(type_)}, {one.name} cannot be told from {other.name}. "
                f"{remedy}, or register a structure hook for the union."
            )


def _ambiguity(one: _Member, other: _Member) -> str | None:
    if one.has_fields and other.is_mapping:
        return "Keep one of the two"
    if one.has_fields and other.has_fields:
        if (
            _tags_between(one, other)
            or _requires_own_key(one, other)
            or _requires_own_key(other, one)
        ):
            return None
        return "Give both a Literal field with different values, or one a required field of its own"
    is_alike = (one.is_array and other.is_array) or (one.is_mapping and other.is_mapping)
    if is_alike and _holds_classes(one.inner) and _holds_classes(other.inner):
        return "Move the union inside, as in list[A | B]"
    return None


def _requires_own_key(one: _Member, other: _Member) -> bool:
    return any(field.required and key not in other.fields for key, field in one.fields.items())


def _holds_classes(type_: Any) -> bool:
    return hints.has_fields(type_) or any(map(_holds_classes, get_args(type_)))
