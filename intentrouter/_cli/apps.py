"""Importing the router that `--app module:attr` names, and the Django project around it."""

import importlib
import importlib.util
import inspect
import os
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import PurePath

import click

from .._router.router import Router
from .._values.text import did_you_mean, quoted, type_name
from .logs import one_line

_WANTED = "a Router, or a function of no arguments that returns one"


def load_app(reference: str) -> Router:
    module, _, attribute = reference.partition(":")
    names = [*module.split("."), *attribute.split(".")]
    if module.endswith(".py") or not all(name.replace("-", "_").isidentifier() for name in names):
        parts = PurePath(module.removesuffix(".py")).parts
        meant = ".".join(parts) if parts and all(map(str.isidentifier, parts)) else "myapp"
        raise click.ClickException(
            f"--app takes module:attr, as in {meant}:{attribute or 'router'}, "
            f"not {quoted(reference)}."
        )
    sys.path.insert(0, os.getcwd())
    with _users_code(reference):
        found = _attribute(_module(module), module, attribute)
        if callable(found):
            _expect_no_arguments(reference, found)
            found, reference = found(), f"What {reference} returns"
    if not isinstance(found, Router):
        raise click.ClickException(f"{reference} is {type_name(found)}. --app needs {_WANTED}.")
    return found


@cache
def set_up_django() -> None:
    """As `manage.py` does, since a module that defines models cannot be imported before that."""
    settings = os.environ.get("DJANGO_SETTINGS_MODULE")
    if settings and importlib.util.find_spec("django") is not None:
        sys.path.insert(0, os.getcwd())
        with _users_code(f"DJANGO_SETTINGS_MODULE={settings}"):
            importlib.import_module("django").setup()


@contextmanager
def _users_code(reference: str) -> Iterator[None]:
    try:
        yield
    except click.ClickException:
        raise
    except (Exception, SystemExit) as error:
        raise click.ClickException(f"Cannot load {reference}: {one_line(error)}") from error


def _module(name: str) -> object:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name is None or not f"{name}.".startswith(f"{error.name}."):
            raise  # the module is there, but something that it imports is not
        package, dot, _ = error.name.rpartition(".")
        folders = getattr(sys.modules[package], "__path__", []) if package else [os.getcwd()]
        siblings = [each.name for each in pkgutil.iter_modules(folders, package + dot)]
        raise click.ClickException(
            f"No module named {quoted(error.name)} is installed or in the current folder."
            + did_you_mean(error.name, siblings)
        ) from None


def _attribute(found: object, where: str, path: str) -> object:
    for name in path.split("."):
        if not hasattr(found, name):
            public = [each for each in dir(found) if not each.startswith("_")]
            raise click.ClickException(f"{where} has no {name!r}.{did_you_mean(name, public)}")
        found, where = getattr(found, name), f"{where}.{name}"
    return found


def _expect_no_arguments(reference: str, function: object) -> None:
    assert callable(function)
    try:
        inspect.signature(function).bind()
    except TypeError:
        raise click.ClickException(f"{reference} takes arguments. --app needs {_WANTED}.") from None
    if inspect.iscoroutinefunction(function):
        raise click.ClickException(f"{reference} is async. --app needs {_WANTED}.")
