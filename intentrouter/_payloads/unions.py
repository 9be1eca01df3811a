"""Unions: picking the member that a value is meant for."""

from collections import Counter
from collections.abc import Mapping
from itertools import combinations
from types import NoneType
from typing import TYPE_CHECKING, Any, get_args

from .._values.errors import RegistrationError
from . import kinds
from .containers import ORDERED
from .faults import PayloadError, payload_error
from .fields import ABSENT, Field, as_mapping, fields_of
from .hooks import Hook, HostHook, hook_for
from .scalars import is_choice, none_of

if TYPE_CHECKING:
    from cattrs import Converter


class _Member:
    def __init__(self, kind: Any, converter: "Converter") -> None:
        self.kind = kind
        self.hook = hook_for(converter, kind)
        self.bare = kinds.bare(kind)
        self.name = kinds.kind_name(self.bare)
        self.cls = kinds.instance_class(self.bare)
        # What a host's hook or a pydantic RootModel takes cannot be read from the type.
        is_ours = not isinstance(self.hook, HostHook)
        is_root = getattr(self.bare, "__pydantic_root_model__", False)
        self.has_keys = is_ours and kinds.has_keys(self.bare) and not is_root
        self.is_mapping = is_ours and self.cls in kinds.MAPPINGS and not self.has_keys
        self.is_array = is_ours and (self.cls in kinds.ARRAYS or kinds.is_named_tuple(self.bare))
        self.fields = {one.alias: one for one in fields_of(self.bare)} if self.has_keys else {}


def union_hook(kind: Any, converter: "Converter") -> Hook:
    present = [member for member in get_args(kind) if member is not NoneType]
    if len(present) == 1:
        return _optional_hook(present[0], hook_for(converter, present[0]))

    members = [_Member(member, converter) for member in kinds.union_members(kind)]
    _require_distinct(members, kind)
    classes = [member for member in members if member.has_keys]
    others = [member for member in members if not member.has_keys]
    tags = _tags(classes)

    def build(value: Any, _: Any) -> Any:
        is_object = isinstance(value, Mapping) or kinds.has_keys(type(value))
        if type(value) not in kinds.JSON_TYPES:
            for member in classes:
                if member.cls and member.cls is not dict and isinstance(value, member.cls):
                    return member.hook(value, member.kind)
        # A value that needs no converting stays as it is: 3 in `float | int` is an int.
        candidates = sorted(others, key=lambda member: member.cls is not type(value))
        refusal = None
        if is_object and classes and not any(member.cls is type(value) for member in others):
            try:
                member = _best_class(classes, tags, as_mapping(value))
                return member.hook(value, member.kind)
            except PayloadError as error:
                refusal = error
        for member in candidates:
            try:
                return member.hook(value, member.kind)
            except RecursionError:
                raise
            except Exception as error:
                is_meant = member.is_array and isinstance(value, ORDERED)
                is_meant = is_meant or (member.is_mapping and is_object)
                if is_meant and isinstance(error, PayloadError):
                    refusal = refusal or error
        raise refusal or payload_error(f"does not fit {_either(members)}")

    return build


def _optional_hook(kind: Any, hook: Hook) -> Hook:
    return lambda value, _: None if value is None else hook(value, kind)


def _either(members: list[_Member]) -> str:
    return " or ".join(member.name for member in members)


def _choices(field: Field | None) -> tuple[Any, ...]:
    kind = field and kinds.bare(field.kind)
    return get_args(kind) if kinds.is_literal(kind) else ()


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
            raise none_of(choices, key)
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


def _require_distinct(members: list[_Member], kind: Any) -> None:
    for one, other in combinations(members, 2):
        if remedy := _ambiguity(one, other) or _ambiguity(other, one):
            raise RegistrationError(
                f"In {kinds.kind_name(kind)}, {one.name} cannot be told from {other.name}. "
                f"{remedy}, or register a structure hook for the union."
            )


def _ambiguity(one: _Member, other: _Member) -> str | None:
    if one.has_keys and other.is_mapping:
        return "Keep one of the two"
    if one.has_keys and other.has_keys:
        if _tags_between(one, other) or _needs_more(one, other) or _needs_more(other, one):
            return None
        return "Give both a Literal field with different values, or one a required field of its own"
    is_alike = (one.is_array and other.is_array) or (one.is_mapping and other.is_mapping)
    if is_alike and _holds_classes(one.bare) and _holds_classes(other.bare):
        return "Move the union inside, as in list[A | B]"
    return None


def _needs_more(one: _Member, other: _Member) -> bool:
    return any(field.required and key not in other.fields for key, field in one.fields.items())


def _holds_classes(kind: Any) -> bool:
    return kinds.has_keys(kind) or any(map(_holds_classes, get_args(kind)))
