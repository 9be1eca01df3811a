"""The type that a wait asks for, in a form that another process can check an answer against."""

import json
import re
import sys
from functools import reduce
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, Union, get_args, get_origin

from intentrouter import RegistrationError, json_schema

if TYPE_CHECKING:
    from cattrs import Converter

_MODULES = re.compile(r"(?<![\w'\"])(?:[A-Za-z_<][\w<>]*\.)+(?=[A-Za-z_])")


def describe(type_: Any) -> str:
    if not (type_ is None or get_origin(type_) or hasattr(type_, "__name__")):
        raise TypeError(f"Give the answer's type, such as bool, and not the value {type_!r}.")
    try:
        schema = json_schema(type_)
    except RegistrationError:  # the router's converter may have a hook for it
        schema = {}
    name = type_.__name__ if isinstance(type_, type) else _MODULES.sub("", repr(type_))
    return json.dumps({"name": name, "schema": schema, "path": _path_to(type_)})


def misfit(described: str, value: Any, converter: "Converter") -> str | None:
    """Why that JSON data is no such answer. The schema stands in for a class that is not loaded."""
    wanted = json.loads(described)
    try:
        type_ = _find(wanted["path"])
    except (LookupError, AttributeError):
        fault = _against_schema(wanted["schema"], value)
    else:
        fault = fault_in(value, type_, converter)
    return fault and f"It must be of the type {wanted['name']}: {fault}"


def fault_in(value: Any, type_: Any, converter: "Converter") -> str | None:
    try:
        converter.structure(value, type_)
    except Exception as error:  # a class's own validators may raise anything
        return str(error) or type(error).__name__
    return None


def _against_schema(schema: dict[str, Any], value: Any) -> str | None:
    # Slow to import, and seldom needed.
    from jsonschema import Draft202012Validator  # type: ignore[import-untyped]

    fault = next(Draft202012Validator(schema).iter_errors(value), None)
    return None if fault is None else f"{fault.json_path}: {fault.message}"


def _path_to(type_: Any) -> Any:
    """A class's module and name, or a list of a generic's and its arguments'."""
    origin = get_origin(type_)
    if origin in (Union, UnionType):
        return ["|", *map(_path_to, get_args(type_))]
    if origin is not None:
        return [_path_to(origin), *map(_path_to, get_args(type_))]
    if type_ in (None, NoneType):
        return "types:NoneType"
    return f"{type_.__module__}:{type_.__qualname__}" if isinstance(type_, type) else None


def _find(path: Any) -> Any:
    """Among the modules that are loaded: what a store holds must not choose what is imported."""
    if path is None:
        raise LookupError
    if isinstance(path, str):
        module, name = path.split(":")
        return reduce(getattr, name.split("."), sys.modules[module])
    origin = Union if path[0] == "|" else _find(path[0])
    return origin[tuple(map(_find, path[1:]))]
