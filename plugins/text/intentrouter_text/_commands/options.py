"""The classifier that a command works on, and the options that change it."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import click

from intentrouter import PluginError, Router

from .._errors import TextError
from .._settings import read_examples
from .output import progress

if TYPE_CHECKING:
    from .._classifying.classifier import Classifier

GetRouter = Callable[[], Router]


def classifier_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command takes `as_json`, and passes the other keywords to `chosen_classifier`."""
    options = [
        click.option(
            "--examples",
            type=click.Path(path_type=Path),
            metavar="FILE",
            help="Learn from this file alone, and not from the router.",
        ),
        click.option("--model", metavar="ID|FOLDER", help="Use this model."),
        click.option("--no-model", is_flag=True, help="Match on wording alone."),
        click.option(
            "--threshold", type=float, metavar="SCORE", help="The lowest score to accept."
        ),
        click.option("--json", "as_json", is_flag=True, help="Print JSON."),
    ]
    for add in reversed(options):
        command = add(command)
    return command


def chosen_classifier(
    get_router: GetRouter,
    examples: Path | None,
    model: str | None,
    no_model: bool,
    threshold: float | None,
) -> "Classifier":
    """That of the router's `TextRouter`, or of a default one. No agent is started."""
    from .._plugin import TextRouter
    from .._reader import fit  # `intentrouter --help` imports this module, and needs no numpy

    if model and no_model:
        raise click.UsageError("--model and --no-model both choose the model. Give one of them.")
    router = get_router()
    try:
        settings = router.find_plugin(TextRouter)._settings
    except PluginError:
        if "text" in router.plugin_config:
            raise TextError("[plugins.text] is not loaded. Run 'intentrouter check'.") from None
        settings = TextRouter()._settings
    if model or no_model:
        settings = attrs.evolve(settings, model=model or None)
    if threshold is not None:
        if not 0 <= threshold <= 1:
            raise click.UsageError("--threshold must be a number from 0 to 1.")
        settings = attrs.evolve(settings, threshold=threshold)
    if examples is None:
        in_scope = settings.examples_in(router)
    else:
        in_scope, out_of_scope = read_examples(examples)
        settings = attrs.evolve(settings, out_of_scope=out_of_scope)
    if not in_scope:
        raise TextError("No intent has examples. Give them with --examples, --config or --app.")
    with progress() as bar:
        bar.add_task("Learning the examples", total=None)
        return fit(settings, in_scope)
