"""`intentrouter text evaluate`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from intentrouter.plugin_kit import did_you_mean

from .._files import read_labelled
from .._marks import Marked, read_marks
from .options import GetRouter, chosen_classifier, classifier_options
from .output import progress, say_data, say_line, say_table

if TYPE_CHECKING:
    from .._classifying.classifier import Classification, Classifier

Trial = tuple[str, str | None, "Classification"]  # the text, what it means, and the verdict

_MAX_LISTED = 10


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@classifier_options
@click.pass_obj
def evaluate(get_router: GetRouter, /, file: Path | None, as_json: bool, **options: Any) -> None:
    """Measure how well texts are matched.

    FILE has texts and their intents, in any format that examples may have. An empty intent means
    out of scope. If it marks values, the arguments are scored too. With no FILE, each example is
    classified by all the others, which flatters the result.
    """
    rows = None if file is None else read_labelled(file)
    classifier = chosen_classifier(get_router, **options)
    trials = classifier.leave_one_out()
    known = {intent for _, intent, _ in trials if intent}
    arguments = None
    if rows is not None:
        marked = [(read_marks(text), name and name.removesuffix("@1.0")) for text, name in rows]
        with progress() as bar:
            trials = [
                (each.text, intent, classifier.classify(each.text))
                for each, intent in bar.track(marked, description="Classifying")
            ]
            if any(each.spans for each, _ in marked):
                tracked = bar.track(marked, description="Finding the arguments")
                arguments = score_arguments(classifier, tracked)
    unknown = sorted({intent for _, intent, _ in trials if intent} - known)
    report = {
        **_measure(trials),
        "arguments": arguments,
        "threshold": classifier.threshold,
        "unknownIntents": unknown,
    }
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


def score_arguments(
    classifier: "Classifier", rows: Iterable[tuple[Marked, str | None]]
) -> dict[str, Any]:
    """With each text's intent given. A value is right only with the marked name and exact text."""
    found, marked, right = Counter[str](), Counter[str](), Counter[str]()
    for example, intent in rows:
        if intent:
            values, wanted = classifier.arguments(example.text, intent), example.values()
            found.update(values.keys())
            marked.update(name for name, _ in wanted)
            right.update(name for name, value in values.items() if (name, value) in wanted)
    by_name = {name: _f1(right[name], found[name], marked[name]) for name in sorted(found + marked)}
    return {**_f1(right.total(), found.total(), marked.total()), "byName": by_name}


def _f1(right: int, found: int, marked: int) -> dict[str, float]:
    f1 = 2 * right / max(found + marked, 1)
    return {"f1": f1, "right": right, "found": found, "marked": marked}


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
    if arguments := report["arguments"]:
        say_line(f"{'F1 of the arguments':<21}{arguments['f1']:>7.1%}")
        worst = sorted(arguments["byName"].items(), key=lambda each: each[1]["f1"])[:_MAX_LISTED]
        say_table(
            ["Argument", "F1", "Right", "Found", "Marked"],
            [
                (
                    name,
                    f"{each['f1']:.1%}",
                    *(str(each[key]) for key in ("right", "found", "marked")),
                )
                for name, each in worst
            ],
        )
    if confused := report["confused"]:
        rows = [(str(c["count"]), c["intent"], c["takenFor"], c["text"][:80]) for c in confused]
        say_table(["Times", "Intent", "Taken for", "Such as"], rows)
