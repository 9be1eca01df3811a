"""Putting the converter together: which hook serves which type.

cattrs keeps the registry, so that a host extends it in the usual ways. Its own hooks coerce, and
some fail only when first used, so none of them is left in play.
"""

from enum import Enum
from typing import Any

import cattrs

from .._values.errors import RegistrationError
from . import kinds
from .containers import array_hook, mapping_hook, named_tuple_hook
from .hooks import Hook, HostHook, generic_host_hook, hook_for
from .json_forms import json_form_hook
from .models import model_hook
from .records import record_hook
from .scalars import literal_hook, scalar_hooks
from .unions import union_hook


class StrictConverter(cattrs.Converter):
    def register_structure_hook(self, cl: Any, func: Any = None) -> Any:
        if func is None or not kinds.is_union(cl):
            return super().register_structure_hook(cl, func)
        # cattrs keeps these in a table that ranks below our factory and that `copy()` drops.
        return self.register_structure_hook_func(lambda kind: bool(kind == cl), func)


def strict_converter() -> cattrs.Converter:
    converter = StrictConverter()
    converter.register_structure_hook_factory(lambda _: True, _structure_hook)
    for cls, hook in scalar_hooks(converter.unstructure).items():
        converter.register_structure_hook(cls, hook)
    converter.register_unstructure_hook_factory(lambda _: True, json_form_hook)
    converter.register_unstructure_hook(str, _plain_string)
    return converter


def _plain_string(text: str) -> Any:
    return text.value if isinstance(text, Enum) else text


def _structure_hook(kind: Any, converter: cattrs.Converter) -> Hook:
    if kinds.is_any(kind):
        return lambda value, _: value
    if (inner := kinds.unwrapped(kind)) is not kind:
        hook = hook_for(converter, inner)
        return hook if isinstance(hook, HostHook) else lambda value, _: hook(value, inner)
    if kinds.is_union(kind):
        return union_hook(kind, converter)
    if kinds.is_literal(kind):
        return literal_hook(kind)
    if hosts := generic_host_hook(converter, kind):
        return hosts
    if kinds.is_model(kind):
        return model_hook(kind, converter)
    if kinds.has_keys(kind):
        return record_hook(kind, converter)
    if kinds.is_named_tuple(kind):
        return named_tuple_hook(kind, converter)
    if kinds.class_of(kind) in kinds.ARRAYS:
        return array_hook(kind, converter)
    if kinds.class_of(kind) in kinds.MAPPINGS:
        return mapping_hook(kind, converter)
    if isinstance(kind, str):
        raise RegistrationError(f"{kind!r} is a string. Give the class itself.")
    raise RegistrationError(
        f"{kinds.kind_name(kind)} is not a type that can be built. {kinds.hook_advice(kind)}"
    )
