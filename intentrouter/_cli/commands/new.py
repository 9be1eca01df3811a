"""`intentrouter new`."""

import re
from importlib.metadata import version
from pathlib import Path
from string import Template

import click

from ..._hooks.loading import installed
from ..._values.text import quoted
from ..templates import FILES, NEXT_STEPS
from ..terminal import Output

_NAME = re.compile(r"[a-z][a-z0-9]*(?:[-_][a-z0-9]+)*")
_LONGEST_NAME = 40


@click.command()
@click.argument("name")
def new(name: str) -> None:
    """Write a plugin project, with an agent and its test.

    The project goes into the folder NAME, which must be new or empty. A name is lower-case
    letters and digits, with - or _ between words.
    """
    plugin = _plugin_name(name)
    values = {
        "folder": name,
        "plugin": plugin,
        "stem": plugin.replace("-", "_"),
        "distribution": f"intentrouter-{plugin.replace('_', '-')}",
        "version": ".".join(version("intentrouter").split(".")[:2]),
    }
    files = {
        Path(name, Template(path).substitute(values)): Template(text).substitute(values)
        for path, text in FILES.items()
    }
    try:
        _expect_free(Path(name), plugin)
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise click.ClickException(
            f"Cannot write {error.filename or name}: {error.strerror}."
        ) from error
    listing = "".join(f"  {path}\n" for path in files)
    Output().write(f"Wrote:\n{listing}\n{Template(NEXT_STEPS).substitute(values)}")


def _plugin_name(name: str) -> str:
    if len(name) > _LONGEST_NAME:
        raise click.UsageError(f"A plugin's name has at most {_LONGEST_NAME} characters.")
    # Someone who types the distribution's whole name does not want its prefix twice.
    plugin = re.sub(r"^intentrouter(?:[-_]|$)", "", name)
    if not _NAME.fullmatch(plugin):
        tidied = "-".join(re.findall("[a-z0-9]+", plugin.lower()))
        example = tidied if _NAME.fullmatch(tidied) and name.isascii() else "my-plugin"
        raise click.UsageError(
            f"{quoted(name)} cannot name a plugin. Start with a letter, and use lower-case "
            f"letters and digits, with - or _ between words, as in {example!r}."
        )
    return plugin


def _expect_free(folder: Path, plugin: str) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise click.ClickException(f"{folder} exists already. Choose another name, or move it.")
    if plugin.replace("_", "-") in {point.name.replace("_", "-") for point in installed()}:
        raise click.ClickException(
            f"A plugin named {plugin!r} is installed, and the new one would clash with it. "
            "Choose another name, or uninstall it."
        )
