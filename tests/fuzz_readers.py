"""Fuzz a reader with atheris: `python tests/fuzz_readers.py wire|stream|config [libFuzzer flags]`.

Any exception but the reader's own is a finding. Turn it into a test.
"""

import io
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["intentrouter", "tomllib"]):
    import tomllib  # noqa: F401 (the config reader imports it too late to be instrumented)

    from intentrouter import ConfigError, PluginError, Router, WireError, wire
    from intentrouter.wire._stream import read_envelopes

CONFIG = b"""
[router]
max_depth = 3
max_scope = "standard"
plugins = []
[routes."a.*@2.*"]
strategy = "fallback"
fallback_agents = ["b"]
timeout = 1.5
[agents.b]
enabled = true
config = { team = "core" }
[plugins.journal]
path = "journal.db"
"""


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


if __name__ == "__main__":
    target, *flags = sys.argv[1:]
    folder = Path(tempfile.mkdtemp(prefix="fuzz-"))
    fixtures = [each.read_bytes() for each in Path(__file__).parent.glob("wire/**/*.json*")]
    (folder / "corpus").mkdir()
    for number, seed in enumerate([CONFIG] if target == "config" else fixtures):
        (folder / "corpus" / str(number)).write_bytes(seed)
    arguments = [sys.argv[0], str(folder / "corpus"), f"-artifact_prefix={folder}/", *flags]
    atheris.Setup(arguments, globals()[f"fuzz_{target}"])
    atheris.Fuzz()
