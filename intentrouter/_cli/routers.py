"""The router that a command works on, and the options that choose it."""

import copy
import os
from typing import Any

import click

from .._router.router import Router
from .apps import load_app, set_up_django
from .logs import held_load_faults
from .terminal import stdout_on_stderr, warn

DEFAULT_CONFIG = "intentrouter.toml"


class RouterSource:
    """Every command's `ctx.obj`. Calling it gives the router, which the first call builds."""

    def __init__(self) -> None:
        self._choice: dict[str, str] = {}
        self._router: Router | None = None
        self._places: dict[str, str] = {}

    def __call__(self) -> Router:
        if self._router is None:
            self._router = self._build()
            for fault in self._places:
                warn(self.with_place(fault))
        return self._router

    def faults_and_all(self) -> Router:
        """For the commands that report broken plugins themselves, be the config strict or not."""
        self._router = self._build(strict=False)
        return self._router

    def with_place(self, fault: str) -> str:
        """Add the file and line to the message about a plugin that failed to load."""
        return fault + self._places.get(fault, "")

    def choose(self, option: str, value: str) -> None:
        if self._router is not None:
            raise click.UsageError(
                f"--{option} comes too late: the command's group has asked for the router "
                "already. Only the commands in a group may call ctx.obj."
            )
        self._choice[option] = value
        if len(self._choice) > 1:
            raise click.UsageError("--config and --app both choose the router. Give one of them.")

    def close(self) -> None:
        if self._router is not None:
            with stdout_on_stderr():
                self._router.close()

    def _build(self, **overrides: Any) -> Router:
        with stdout_on_stderr(), held_load_faults(self._places):
            set_up_django()
            if "app" in self._choice:
                return load_app(self._choice["app"])
            if "config" in self._choice or os.path.lexists(DEFAULT_CONFIG):
                return Router.from_config(self._choice.get("config", DEFAULT_CONFIG), **overrides)
            router = Router(**overrides)
            router.load_plugins()
            return router


def with_router_options(command: click.Command) -> click.Command:
    """A copy of the command that takes `--config` and `--app`. A group hands them down."""
    extended = copy.copy(command)
    if isinstance(command, click.Group):

        def get_command(ctx: click.Context, cmd_name: str) -> click.Command | None:
            found = command.get_command(ctx, cmd_name)
            return found and with_router_options(found)

        vars(extended)["get_command"] = get_command  # the group may load its commands lazily
        if not command.invoke_without_command:
            return extended
    for taken in {"--config", "--app"} & {name for each in command.params for name in each.opts}:
        raise click.ClickException(
            f"The command {command.name!r} has its own {taken}, which intentrouter adds. Rename it."
        )
    extended.params = [
        *command.params,
        _option("config", "FILE", f"A TOML config.  [default: {DEFAULT_CONFIG}]"),
        _option("app", "MODULE:ATTR", "A router, or a function that makes one."),
    ]
    return extended


def _option(name: str, metavar: str, help: str) -> click.Option:
    def choose(ctx: click.Context, option: click.Parameter, value: str | None) -> None:
        if value is not None and not ctx.resilient_parsing:
            ctx.find_root().obj.choose(name, value)

    return click.Option(
        [f"--{name}", f"intentrouter_{name}"],  # the command may have an argument of that name
        metavar=metavar,
        help=help,
        expose_value=False,
        is_eager=True,  # the callbacks of the command's own options may want the router
        callback=choose,
    )
