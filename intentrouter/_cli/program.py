"""Finding the command that was asked for, and turning its end into an exit status."""

import logging
import os
import sys
from collections.abc import Sequence
from contextlib import closing

import click

from .._values.errors import IntentRouterError
from .._values.text import did_you_mean, printable, quoted
from . import extensions
from .commands.agents import agents
from .commands.check import check
from .commands.explain import explain
from .commands.graph import graph
from .commands.new import new
from .commands.plugins import plugins
from .commands.route import route
from .commands.send import send
from .logs import StderrHandler
from .routers import RouterSource, with_router_options
from .status import Status
from .terminal import say, warn


class Program(click.Group):
    """The built-in commands, and those of plugins, which are imported only when needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *sorted(extensions.names() - set(self.commands))]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self.commands.get(cmd_name) or extensions.load(cmd_name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and (option := args[0].partition("=")[0]) in ("--config", "--app"):
            ctx.fail(f"{option} goes after the command, as in 'intentrouter agents {option} ...'.")
        return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if name not in self.commands and not ctx.resilient_parsing:
            if name not in (known := self.list_commands(ctx)):
                ctx.fail(f"There is no command {quoted(name)}.{did_you_mean(name, known)}")
            for clash in extensions.clashes(self.commands, only=name):
                warn(clash)
        return name, self.get_command(ctx, name), args[1:]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        added, faults = extensions.load_all(self.commands)
        for fault in faults:
            warn(fault)
        for title, commands in (("Commands", self.commands), ("Commands from plugins", added)):
            room = formatter.width - 6 - max(map(len, commands), default=0)
            rows = [
                (printable(name), printable(command.get_short_help_str(room)))
                for name, command in commands.items()
                if not command.hidden
            ]
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> None:
        try:
            status = 0
            with closing(RouterSource()) as ctx.obj:
                try:
                    super().invoke(ctx)
                except click.exceptions.Exit as end:  # or it would head any traceback of the close
                    status = end.exit_code
            ctx.exit(status)
        except BrokenPipeError:  # click would exit with 1, which means a failed request
            _discard_output()
            ctx.exit(Status.PIPE_CLOSED)


@click.group(cls=Program, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="intentrouter", message="%(prog)s %(version)s")
def program() -> None:
    """Route intents to agents, and see how they are wired.

    Commands use the router in intentrouter.toml if that file is in the current folder, and else
    one with every installed plugin. Choose another with --config or --app after the command.

    Results go to stdout. Warnings, tracebacks and whatever agents print go to stderr. NO_COLOR
    turns colour off. Later versions may add keys to what --json prints.

    \b
    Exit status:
      0    success
      1    a request failed, or check or explain found a fault
      2    a wrong call, a broken router, or input or output that failed
      130  Ctrl-C
      141  the reader closed the pipe
    """


for _command in (send, route, agents, plugins, explain, check, graph):
    program.add_command(with_router_options(_command))
program.add_command(new)


def run(arguments: Sequence[str]) -> int:
    logging.lastResort = StderrHandler()  # an application's own logging set-up comes first
    try:
        return int(program.main(arguments, "intentrouter", standalone_mode=False) or Status.OK)
    except click.Abort:
        say("Interrupted.")
        return Status.INTERRUPTED
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.ClickException as error:
        say(f"Error: {error.format_message()}")
        if isinstance(error, click.UsageError) and error.ctx is not None:
            say(f"See '{error.ctx.command_path} --help'.")
    except IntentRouterError as error:
        say(f"Error: {error}")
    return Status.WRONG_CALL


def _discard_output() -> None:
    """Python flushes its streams as it exits, and would report the closed pipe once more."""
    with open(os.devnull, "w") as nowhere:
        for stream in (sys.__stdout__, sys.__stderr__):
            if stream is not None:
                os.dup2(nowhere.fileno(), stream.fileno())
