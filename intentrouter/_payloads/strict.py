"""Putting the converter together: which hook serves which type.

cattrs keeps the registry, so that a host extends it in the usual ways. Its own hooks coerce, and
some fail only when first used, so none of them is left in play.
"""

from pathlib import Path
from typing import Any

import cattrs

from .._values.errors import RegistrationError
from . import hints
from .constraints import check_limits, limits_of, require_enforced, require_no_alias
from .containers import array_hook, mapping_hook, named_tuple_hook
from .faults import wrong_type
from .hooks import Hook, HostHook, generic_host_hook, hook_for, is_built_by_pydantic
from .json_forms import json_form_hook, plain_string
from .pydantic_types import pydantic_hook
from .records import lacks_constructor, record_hook
from .scalars import literal_hook, scalar_hooks
from .unions import union_hook


class StrictConverter(cattrs.Converter):
    takes_any_class = False  # one that it cannot build is checked by `isinstance`

    def taking_any_class(self) -> "StrictConverter":
        twin = self.copy()
        twin.takes_any_class = True
        return twin

    def register_structure_hook(self, cl: Any, func: Any = None) -> Any:
        if func is None or not hints.is_union(cl):
            return super().register_structure_hook(cl, func)
        # cattrs keeps these in a table that ranks below our factory and that `copy()` drops.
        return self.register_structure_hook_func(lambda type_: bool(type_ == cl), func)


def strict_converter() -> cattrs.Converter:
    converter = StrictConverter()
    converter.register_structure_hook_factory(lambda _: True, _structure_hook)
    for cls, hook in scalar_hooks(converter.unstructure).items():
        converter.register_structure_hook(cls, hook)
    converter.register_unstructure_hook_factory(lambda _: True, json_form_hook)
    converter.register_unstructure_hook(str, plain_string)
    for cls in (bytes, Path):  # cattrs has hooks for these classes, which outrank a factory
        converter.register_unstructure_hook(cls, json_form_hook(cls, converter))
    return converter


def _structure_hook(type_: Any, converter: cattrs.Converter) -> Hook:
    if hints.is_any(type_):
        return lambda value, _: value
    if host_hook := generic_host_hook(converter, type_):
        return host_hook
    is_lenient = getattr(converter, "takes_any_class", False)
    if is_lenient and (hints.is_row(type_) or lacks_constructor(type_)):
        return _instance_hook(hints.class_of(type_))
    require_no_alias(type_)
    if is_built_by_pydantic(converter, type_):
        return pydantic_hook(type_, forbid_extra=converter.forbid_extra_keys)
    if hints.unwrapped(type_) is not type_:
        return _wrapper_hook(type_, converter)
    if hints.is_union(type_):
        return union_hook(type_, converter)
    if hints.is_literal(type_):
        return literal_hook(type_)
    if hints.has_fields(type_):
        return record_hook(type_, converter)
    if hints.is_named_tuple(type_):
        return named_tuple_hook(type_, converter)
    if hints.class_of(type_) in hints.ARRAYS:
        return array_hook(type_, converter)
    if hints.class_of(type_) in hints.MAPPINGS:
        return mapping_hook(type_, converter)
    if isinstance(type_, str):
        raise RegistrationError(f"{type_!r} is a string. Give the class itself.")
    if is_lenient and isinstance(cls := hints.class_of(type_), type):
        return _instance_hook(cls)
    raise RegistrationError(
        f"{hints.name_of(type_)} is not a type that can be built. {hints.hook_advice(type_)}"
    )


def _instance_hook(cls: type) -> Hook:
    if getattr(cls, "_is_protocol", False) and not getattr(cls, "_is_runtime_protocol", False):
        raise RegistrationError(f"{cls.__name__} cannot be checked. Put @runtime_checkable on it.")

    def check(value: Any, _: Any) -> Any:
        if not isinstance(value, cls):
            raise wrong_type(cls.__name__, value)
        return value

    return check


def _wrapper_hook(type_: Any, converter: cattrs.Converter) -> Hook:
    require_enforced(type_)
    inner, limits = hints.unwrapped(type_), limits_of(type_)
    hook = hook_for(converter, inner)

    def build(value: Any, _: Any) -> Any:
        built = hook(value, inner)
        check_limits(built, limits)
        return built

    if isinstance(hook, HostHook):
        return HostHook(build, type_) if limits else hook
    return build
