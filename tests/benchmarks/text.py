"""Matching free text, beside semantic-router and the bare encoder, all on one model."""

import functools
import itertools
import json
import os
from collections import defaultdict
from pathlib import Path
from time import process_time

os.environ["LANGSMITH_TRACING"] = "false"  # semantic-router brings its client

from rounds import best_of, report
from semantic_router import IndexedRouter, Route
from semantic_router.encoders import DenseEncoder

from intentrouter_text import Classifier
from intentrouter_text._checks import DEFAULT_MODEL
from intentrouter_text._classifying.encoder import Encoder
from intentrouter_text._commands.evaluate import score_arguments
from intentrouter_text._files import read_labelled
from intentrouter_text._marks import read_marks
from intentrouter_text._settings import read_examples

DATA = Path(os.environ.get("SAMPLE_DATA", ""), "intents")
SNIPS = DATA.parent / "arguments" / "snips"
# The least accuracy for intents, with the default model, and the least F1 for arguments.
ACCURACY = {
    ("banking77", 5): 82.6,
    ("banking77", 10): 87.2,
    ("clinc150", 5): 87.7,
    ("clinc150", 10): 91.1,
}
F1 = {10: 63, 70: 87}
VERBS = [
    "cancel",
    "change",
    "check",
    "renew",
    "pause",
    "share",
    "export",
    "rename",
    "delete",
    "print",
]
THINGS = [
    "order",
    "invoice",
    "password",
    "address",
    "card",
    "booking",
    "report",
    "alarm",
    "playlist",
    "contract",
    "ticket",
    "photo",
    "reminder",
    "account",
    "voucher",
]
PHRASES = [
    "please {} my {}",
    "how do I {} the {}",
    "I would like to {} a {} today",
    "can you {} our {} for me",
    "is there a way to {} this {}",
    "help me {} the {} from last week",
    "I need to {} my old {} right now",
    "where can I {} a {}",
    "what does it take to {} that {}",
    "my colleague asked me to {} the {}",
]


def semantic_router(examples, embed):
    class SameModel(DenseEncoder):
        def __call__(self, docs):
            return [embed(text).tolist() for text in docs]

        async def acall(self, docs):
            return self(docs)

    routes = [Route(name=intent, utterances=texts) for intent, texts in examples.items()]
    return IndexedRouter(SameModel(name=DEFAULT_MODEL), routes)


def cpu_seconds(work):
    started = process_time()
    work()
    return process_time() - started


def speed(embed):
    pairs = list(itertools.product(VERBS, THINGS))
    examples = {f"{t}.{v}": [phrase.format(v, t) for phrase in PHRASES] for v, t in pairs}
    texts = list(itertools.chain(*examples.values()))
    ours, theirs = Classifier(examples), semantic_router(examples, embed)

    def in_turn(answer):
        queries = itertools.cycle(f"could I {v} my {t} please" for v, t in pairs[::5])
        return lambda: answer(next(queries))

    cases = {
        "ours": in_turn(lambda text: ours.classify(text).intent),
        "theirs": in_turn(lambda text: theirs(text).name),
        "encoder": in_turn(lambda text: embed(text).size),
    }
    ms = {name: time / 1000 for name, time in best_of(cases, calls=30).items()}
    print(f"Free text, with {len(texts):,} examples")
    report("A query / semantic-router", ms["ours"], ms["theirs"], at_least=1, unit="ms")
    report("A query / the bare encoder", ms["ours"], ms["encoder"], at_most=2, unit="ms")
    fitting = cpu_seconds(lambda: Classifier(examples))
    embedding = cpu_seconds(lambda: list(map(embed, texts)))
    report("Fitting / embedding the examples", fitting, embedding, at_most=3, unit="s")


def rows(path):
    return [(row["text"], row["intent"]) for row in map(json.loads, path.read_bytes().splitlines())]


def ours(examples, model):
    classify = Classifier(examples, model).classify
    return lambda text: ((result := classify(text)).candidates[0].intent, result.intent)


def theirs(examples, embed):
    router = semantic_router(examples, embed)
    return lambda text: (router(text).name,) * 2  # by default it has no threshold


def accuracy(embed):
    print("Accuracy, accepted and right, and out of scope refused, in percent")
    for (name, shots), least in ACCURACY.items():
        examples = defaultdict(list)
        for text, intent in rows(DATA / name / f"train_{shots}.jsonl"):
            examples[intent].append(text)
        for label, answer in {
            "ours": ours(examples, DEFAULT_MODEL),
            "no model": ours(examples, None),
            "semantic-router": theirs(examples, embed),
        }.items():
            trials = [(intent, *answer(text)) for text, intent in rows(DATA / name / "test.jsonl")]
            shares = (
                [best == intent for intent, best, _ in trials if intent],
                [chosen == intent for intent, _, chosen in trials if intent],
                [chosen is None for intent, _, chosen in trials if not intent],
            )
            figures = "".join(f"{100 * sum(each) / len(each):>9.1f}" for each in shares if each)
            aim = verdict(100 * sum(shares[0]) / len(shares[0]), least) if label == "ours" else ""
            print(f"{f'{name}, {shots} examples: {label}':<46}{figures}{aim}", flush=True)


def arguments():
    print("Exact-value F1 of the arguments in Snips, with the intent given, and seconds to learn")
    marked = [(read_marks(text), intent) for text, intent in read_labelled(SNIPS / "test.jsonl")]
    for shots, least in F1.items():
        examples = read_examples(SNIPS / f"train_{shots}.jsonl")[0]
        for label, model in {"ours": DEFAULT_MODEL, "no model": None}.items():
            started = process_time()
            classifier = Classifier(examples, model)
            seconds = process_time() - started
            f1 = 100 * score_arguments(classifier, marked)["f1"]
            aim = verdict(f1, least) if model else ""
            print(f"{f'{shots} examples: {label}':<46}{f1:>9.1f}{seconds:>9.1f}{aim}", flush=True)


def verdict(figure, least):
    return f"  at least {least}  {'met' if round(figure, 1) >= least else 'MISSED'}"


def main():
    embed = Encoder(DEFAULT_MODEL).embed
    speed(embed)
    if DATA.exists():
        accuracy(functools.cache(embed))
        arguments()
    else:
        print("For accuracy, set SAMPLE_DATA, as docs/architecture.md says.")
