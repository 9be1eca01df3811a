"""`intentrouter check`."""

import attrs
import click

from ..routers import RouterSource
from ..status import Status
from ..terminal import Output, counted, json_option


@click.command()
@json_option
@click.pass_obj
def check(source: RouterSource, as_json: bool) -> None:
    """Find faults in the wiring, and exit with 1 if there is one.

    They are plugins that failed to load, declared follow-ups that nobody serves, ties, fallbacks
    over agents that declare no effects, missing services, subscribers to an old version of a
    topic, and settings that name nothing. No agent is started.

    --json prints [{kind, message}].
    """
    out = Output()
    router = source.faults_and_all()
    problems = router.check()
    if as_json:
        out.json([attrs.asdict(problem) for problem in problems])
    elif problems:
        for problem in problems:
            out.paragraph(f"{problem.kind}: {source.with_place(problem.message)}", hang="  ")
        out.write(f"\n{counted(len(problems), 'problem')}.")
    else:
        out.write(f"No problems in {counted(len(router.agents), 'agent')}.")
    raise click.exceptions.Exit(Status.FAILED if problems else Status.OK)
