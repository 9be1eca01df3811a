"""Does one type fit where another is wanted?"""

import typing
from collections.abc import Mapping
from typing import Any

from . import hints


def fits(given: Any, wanted: Any) -> bool:
    """False only where it is plain that it does not. Type checkers judge the rest."""
    return all(any(_fits_one(one, other) for other in members(wanted)) for one in members(given))


def members(type_: Any) -> list[Any]:
    type_ = hints.without_wrappers(type_)
    members = hints.union_members(type_) if hints.is_union(type_) else [type_]
    return [hints.without_wrappers(each) for each in members]


def _fits_one(given: Any, wanted: Any) -> bool:
    one, other = hints.class_of(given), hints.class_of(wanted)
    if hints.is_any(given) or hints.is_any(wanted) or getattr(other, "_is_protocol", False):
        return True
    if hints.is_typed_dict(given) or hints.is_typed_dict(wanted):
        return all(not isinstance(each, type) or issubclass(each, Mapping) for each in (one, other))
    if not (isinstance(one, type) and isinstance(other, type)):
        return True
    if not (issubclass(one, other) or (one, other) == (int, float)):
        return False
    parts = typing.get_args(given), typing.get_args(wanted)
    return len(parts[0]) != len(parts[1]) or all(map(fits, *parts))
