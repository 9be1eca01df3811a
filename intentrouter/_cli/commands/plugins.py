"""`intentrouter plugins`."""

import attrs
import click

from ..._hooks.loading import PluginReport, installed
from ..._router.check import plugin_problems
from .. import extensions
from ..routers import RouterSource
from ..terminal import Output, json_option, warn


@click.command()
@json_option
@click.pass_context
def plugins(ctx: click.Context, as_json: bool) -> None:
    """List the plugins, and say why any failed to load.

    Exits with 0 even if a plugin is broken. --json prints [{name, distribution, version, agents,
    error}].
    """
    out = Output()
    source: RouterSource = ctx.obj
    reports = source.faults_and_all()._plugins.reports
    if as_json:
        out.json([attrs.asdict(report) for report in reports])
    elif reports:
        out.table(["Plugin", "Distribution", "Version", "Agents", "Status"], map(_row, reports))
        for problem in plugin_problems(reports):
            out.write("")
            out.paragraph(source.with_place(problem.message), hang="  ")
    else:
        out.paragraph("No plugin is loaded. Write one with 'intentrouter new NAME'.")
    unloaded = {point.name for point in installed()} - {report.name for report in reports}
    if unloaded and not as_json:
        out.write("")
        out.paragraph(f"Installed, but not loaded by this router: {', '.join(sorted(unloaded))}.")
    program = ctx.find_root().command
    assert isinstance(program, click.Group)
    _, faults = extensions.load_all(program.commands)
    for fault in faults:
        warn(fault)


def _row(report: PluginReport) -> list[str]:
    status = "loaded" if report.error is None else "failed"
    where = [report.distribution or "-", report.version or "-"]
    return [report.name, *where, str(len(report.agents)), status]
