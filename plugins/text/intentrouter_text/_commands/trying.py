"""`intentrouter text try`."""

from typing import Any

import attrs
import click

from .options import GetRouter, chosen_classifier, classifier_options
from .output import say_data, say_line, say_table


@click.command("try")
@click.argument("words", nargs=-1, required=True, metavar="TEXT")
@classifier_options
@click.pass_obj
def try_text(
    get_router: GetRouter, /, words: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Show which intent a text would reach, with which arguments, and why.

    Nothing runs. Exits with 1 if the text would be refused.
    """
    # Under an ASCII locale, an argument's UTF-8 bytes arrive undecoded.
    text = " ".join(words).encode(errors="surrogateescape").decode(errors="replace")
    classifier = chosen_classifier(get_router, **options)
    result, nearest = classifier.classify(text), classifier.nearest(text)
    if as_json:
        examples = [dict(zip(("text", "intent", "likeness"), row, strict=True)) for row in nearest]
        say_data({**attrs.asdict(result), "threshold": classifier.threshold, "nearest": examples})
    else:
        say_line(f"Intent     {result.intent or 'none: below the threshold, or out of scope'}")
        say_line(f"Threshold  {classifier.threshold:.3f}")
        if result.arguments:
            say_table(["Argument", "As typed"], result.arguments.items())
        scores = [(f"{each.score:.3f}", each.intent) for each in result.candidates]
        say_table(["Score", "Candidate"], scores)
        say_table(
            ["Likeness", "Nearest example", "Its intent"],
            [(f"{like:.3f}", said, intent or "(out of scope)") for said, intent, like in nearest],
        )
    click.get_current_context().exit(0 if result.intent else 1)
