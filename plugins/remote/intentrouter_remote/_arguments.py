"""Checking what callers and config files give."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

from cattrs import Converter

from intentrouter import ConfigError
from intentrouter.plugin_kit import check_type

LONGEST_WAIT = 1_000_000  # seconds; the system's timers overflow not far above it


def converter(what: str, value: object) -> Converter:
    if not isinstance(value, Converter):
        raise TypeError(
            f"{what} must be a converter, not {type(value).__name__}. "
            "Build one with make_converter()."
        )
    return value


def imported(what: str, target: object) -> Any:
    """The object that `module:attr` names."""
    module, _, path = check_type(f'{what}, as in "module:attr",', target, str).partition(":")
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
