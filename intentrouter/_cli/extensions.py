"""The subcommands that plugins add through the entry-point group `intentrouter.commands`."""

from collections.abc import Collection, Iterator
from importlib.metadata import EntryPoint, entry_points

import click

from .._values.text import quoted, type_name
from .apps import set_up_django
from .logs import one_line
from .routers import with_router_options
from .terminal import stdout_on_stderr


def names() -> set[str]:
    return {point.name for point in _installed()}


def load(name: str) -> click.Command | None:
    """Import a command. One that is broken raises `ClickException`."""
    point = next((each for each in _installed() if each.name == name), None)
    if point is None:
        return None
    try:
        with stdout_on_stderr():
            set_up_django()
            command = point.load()
        if isinstance(command, click.Command):
            return with_router_options(command)
        reason = f"{point.value} is a {type_name(command)}, not a click.Command."
    except (Exception, SystemExit) as error:  # a module may call sys.exit() as it is imported
        reason = one_line(error)
    raise click.ClickException(f"{_title(point)} failed to load: {reason}")


def load_all(built_in: Collection[str]) -> tuple[dict[str, click.Command], list[str]]:
    """The commands that work, and what is wrong with the others."""
    commands, faults = {}, list(clashes(built_in))
    for name in sorted(names() - set(built_in)):
        try:
            if command := load(name):
                commands[name] = command
        except click.ClickException as error:
            faults.append(error.message)
    return commands, faults


def clashes(built_in: Collection[str], only: str | None = None) -> Iterator[str]:
    owners = dict.fromkeys(built_in, "a built-in command")
    for point in _installed():
        if point.name in owners and only in (None, point.name):
            yield f"{_title(point)} is left out: its name is taken by {owners[point.name]}."
        owners.setdefault(point.name, _distribution(point))


def _installed() -> list[EntryPoint]:
    return sorted(entry_points(group="intentrouter.commands"), key=_distribution)


def _distribution(point: EntryPoint) -> str:
    return point.dist.name if point.dist else point.module


def _title(point: EntryPoint) -> str:
    return f"The command {quoted(point.name)} of {_distribution(point)}"
