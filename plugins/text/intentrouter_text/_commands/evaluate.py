"""`intentrouter text evaluate`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from intentrouter.plugin_kit import did_you_mean

from .._files import read_labelled
from .options import GetRouter, chosen_classifier, classifier_options
from .output import progress, say_data, say_line, say_table

if TYPE_CHECKING:
    from .._classifying.classifier import Classification

Trial = tuple[str, str | None, "Classification"]  # the text, what it means, and the verdict

_MAX_LISTED = 10


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@classifier_options
@click.pass_obj
def evaluate(get_router: GetRouter, /, file: Path | None, as_json: bool, **options: Any) -> None:
    """Measure how well texts are matched.

    FILE is JSON Lines or CSV, with a text and an intent in each row. An empty intent means out of
    scope. With no FILE, each example is classified by all the others.
    """
    rows = None if file is None else read_labelled(file)
    classifier = chosen_classifier(get_router, **options)
    trials = classifier.leave_one_out()
    known = {intent for _, intent, _ in trials if intent}
    if rows is not None:
        with progress() as bar:
            trials = [
                (text, intent and intent.removesuffix("@1.0"), classifier.classify(text))
                for text, intent in bar.track(rows, description="Classifying")
            ]
    unknown = sorted({intent for _, intent, _ in trials if intent} - known)
    report = {**_measure(trials), "threshold": classifier.threshold, "unknownIntents": unknown}
    if as_json:
        say_data(report)
        return
    _write(report)
    for intent in unknown[:_MAX_LISTED]:
        say_line(
            f"{intent!r} has no examples, so its texts count as wrong.{did_you_mean(intent, known)}"
        )
    if more := len(unknown[_MAX_LISTED:]):
        say_line(f"{more:,} more have none, which --json lists.")


def _measure(trials: Sequence[Trial]) -> dict[str, Any]:
    in_scope = [(text, intent, result) for text, intent, result in trials if intent]
    out_of_scope = [result for _, intent, result in trials if not intent]
    misses = [
        ((intent, result.candidates[0].intent), text)
        for text, intent, result in in_scope
        if result.candidates[0].intent != intent
    ]
    samples = dict(reversed(misses))
    return {
        "inScope": len(in_scope),
        "bestIsRight": len(in_scope) - len(misses),
        "acceptedAndRight": sum(result.intent == intent for _, intent, result in in_scope),
        "acceptedAndWrong": sum(res.intent not in (intent, None) for _, intent, res in in_scope),
        "refused": sum(result.intent is None for _, _, result in in_scope),
        "outOfScope": len(out_of_scope),
        "outOfScopeRefused": sum(result.intent is None for result in out_of_scope),
        "confused": [
            {"intent": pair[0], "takenFor": pair[1], "count": count, "text": samples[pair]}
            for pair, count in Counter(pair for pair, _ in misses).most_common(_MAX_LISTED)
        ],
    }


def _write(report: dict[str, Any]) -> None:
    for label, part, whole in (
        ("Accuracy", "bestIsRight", "inScope"),
        ("Accepted and right", "acceptedAndRight", "inScope"),
        ("Accepted and wrong", "acceptedAndWrong", "inScope"),
        ("Refused", "refused", "inScope"),
        ("Out of scope refused", "outOfScopeRefused", "outOfScope"),
    ):
        if total := report[whole]:
            say_line(f"{label:<21}{report[part] / total:>7.1%}  {report[part]:,} of {total:,}")
    say_line(f"{'Threshold':<21}{report['threshold']:>7.3f}")
    if confused := report["confused"]:
        rows = [(str(c["count"]), c["intent"], c["takenFor"], c["text"][:80]) for c in confused]
        say_table(["Times", "Intent", "Taken for", "Such as"], rows)
