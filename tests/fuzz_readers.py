"""Fuzz a reader with atheris: `python tests/fuzz_readers.py TARGET [libFuzzer flags]`.

Each `fuzz_` function is a target. Any exception but the reader's own is a finding. Turn it
into a test.
"""

import io
import json
import logging
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["intentrouter", "intentrouter_text", "tomllib"]):
    from intentrouter import ConfigError, PluginError, Router, WireError, agent, wire
    from intentrouter.wire._stream import read_envelopes
    from intentrouter_text import Classifier, TextError
    from intentrouter_text._settings import read_examples

CONFIG = b"""
[router]
max_depth = 3
max_scope = "standard"
plugins = []
strict = false
[routes."a.*@2.*"]
strategy = "fallback"
fallback_agents = ["b"]
timeout = 1.5
[agents.b]
enabled = true
effects = "repeatable"
config = { team = "core" }
[plugins.journal]
path = "journal.db"
"""
WHEN = b'[{"a.b": ["x", 1], "c": false, "d": null}, {"a": [{"b": "x"}], "c": false, "d": null}]'
MARKS = b'to [Lisbon](city) on [Friday](day)\nto [Oslo]{"entity": "city"}\nto Rome on Monday'
EXAMPLES = {
    ".jsonl": b'{"text": "hi", "intent": "a.b"}\n{"text": "ho", "intent": null}\n',
    ".csv": b'Title\ntext;intent\n"hi; there";a.b@2\nho;\n',
    ".toml": b'a.b = ["hi"]\n"c" = ["ho"]\n',
    ".json": b'{"a": {"b": ["hi"]}, "c": ["ho"]}',
    ".yml": b"nlu:\n- intent: a.b\n  examples: |\n    - [hi](word) on [Friday](day)\n",
    ".ndjson": b'{"text": "hi", "intent": "a", "slots": [{"start": 0, "end": 2, "name": "w"}]}\n',
}


def fuzz_wire(data):
    for kind in ("envelope", "response", "context", "definition"):
        try:
            value = getattr(wire, f"load_{kind}")(data)
        except WireError:
            continue
        dump, load = getattr(wire, f"dump_{kind}"), getattr(wire, f"load_{kind}")
        text = dump(value)
        assert dump(load(text)) == text


def fuzz_stream(data):
    for line, _ in read_envelopes(io.BytesIO(data), max_bytes=2048):
        assert line >= 1


def fuzz_config(data):
    path = folder / "intentrouter.toml"
    path.write_bytes(data)
    with suppress(ConfigError, PluginError), Router.from_config(path) as router:
        router.check()


def fuzz_when(data):
    """A condition and a payload. Routing, `explain` and the wire must agree about them."""
    try:
        when, payload = json.loads(data)
        served = agent("event", name="it", when=when)(lambda env: None)
    except (TypeError, ValueError, RecursionError):
        return
    with suppress(WireError):  # the wire has limits of its own
        text = wire.dump_definition(served.definition)
        assert wire.load_definition(text) == served.definition
    with Router([served]) as router:
        explained = router.explain("event", payload={} if payload is None else payload)
        error = router.send("event", payload).error
        assert (error and error.code) == (None if explained.candidates else "CAPABILITY_NOT_FOUND")


def fuzz_wire_1_1(data):
    """As `wire`, from the 1.1 fixtures, and what a peer defines must be fit to route by."""
    fuzz_wire(data)
    try:
        definition = wire.load_definition(data)
    except WireError:
        return
    for capability in definition.capabilities:
        with Router([agent(capability, name="it")(lambda env: None)]) as router:
            assert router.check() == []
            if "*" not in capability.intent:
                assert router.explain(capability.intent).candidates


def fuzz_examples(data):
    for suffix in EXAMPLES:
        path = folder / f"examples{suffix}"
        path.write_bytes(data)
        with suppress(TextError):
            examples, out_of_scope = read_examples(path)
            Classifier(examples, None, out_of_scope=out_of_scope).classify("hi")


def fuzz_marks(data):
    """Lines of marked examples, and then a text. A value must be a piece of that text."""
    *lines, text = data.decode(errors="replace").split("\n")
    examples = [each for each in lines if each.strip()]
    with suppress(TextError):
        values = Classifier({"a": examples}, None).arguments(text, "a").values()
        assert all(value and value in text for value in values)


def seeds(target):
    own = {"config": [CONFIG], "when": [WHEN], "examples": EXAMPLES.values(), "marks": [MARKS]}
    fixtures = "wire/**/*1.1.json*" if target == "wire_1_1" else "wire/**/*.json*"
    return own.get(target) or [each.read_bytes() for each in Path(__file__).parent.glob(fixtures)]


if __name__ == "__main__":
    target, *flags = sys.argv[1:]
    logging.disable(logging.WARNING)  # of each setting that applies to nothing
    folder = Path(tempfile.mkdtemp(prefix="fuzz-"))
    (folder / "corpus").mkdir()
    for number, seed in enumerate(seeds(target)):
        (folder / "corpus" / str(number)).write_bytes(seed)
    arguments = [sys.argv[0], str(folder / "corpus"), f"-artifact_prefix={folder}/", *flags]
    atheris.Setup(arguments, globals()[f"fuzz_{target}"])
    atheris.Fuzz()
