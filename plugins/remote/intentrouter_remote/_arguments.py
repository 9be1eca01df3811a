"""Checking what callers and config files give."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import TYPE_CHECKING, Any, TypeVar, cast

from intentrouter import ConfigError

if TYPE_CHECKING:
    from cattrs import Converter

T = TypeVar("T")

LONGEST_WAIT = 1_000_000  # seconds; the system's timers overflow not far above it


def instance(what: str, value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"{what} must be a {kind.__name__}, not {type(value).__name__}.")
    return value


def count(what: str, value: object, least: int) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{what} must be a whole number, not {type(value).__name__}.")
    if value < least:
        raise ValueError(f"{what} must be at least {least}, not {value}.")
    return value


def converter(what: str, value: Any) -> "Converter":
    if not hasattr(value, "get_structure_hook"):  # importing cattrs is slow
        raise TypeError(
            f"{what} must be a converter, not {type(value).__name__}. "
            "Build one with make_converter()."
        )
    return cast("Converter", value)


def seconds(what: str, value: object) -> float:
    if not isinstance(value, int | float) or isinstance(value, bool):
        raise TypeError(f"{what} must be a number of seconds, not {type(value).__name__}.")
    if not 0 < value <= LONGEST_WAIT:
        raise ValueError(f"{what} must be above 0 and at most {LONGEST_WAIT:,} seconds.")
    return value


def imported(what: str, target: object) -> Any:
    """The object that `module:attr` names."""
    module, _, path = instance(f'{what}, as in "module:attr",', target, str).partition(":")
    if not all(part.isidentifier() for part in f"{module}.{path}".split(".")):
        raise ValueError(f'{what} must look like "module:attr", not {target!r}.')
    if module == "__main__":
        raise ValueError(f"Another process cannot import {target!r}. Move {path} into a module.")
    try:
        return reduce(getattr, path.split("."), importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise ConfigError(
            f"Cannot import {target!r}: {error}. Check the name, and that it is on sys.path."
        ) from error


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Around the imports that an extra provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"{error.name} is not installed. Run: pip install 'intentrouter-remote[{name}]'"
        ) from error
