"""Pins the public names and signatures. Run this file to write the pin anew."""

import enum
import importlib
import inspect
import subprocess
import sys
from pathlib import Path

import attrs
import pytest

PIN = Path(__file__).with_name("public_api.txt")
MODULES = [
    "intentrouter",
    "intentrouter.aio",
    "intentrouter.hookspecs",
    "intentrouter.plugin_kit",
    "intentrouter.plugin_kit.postgres",
    "intentrouter.plugin_kit.sqlite",
    "intentrouter.plugin_kit.tools",
    "intentrouter.testing",
    "intentrouter.wire",
    "intentrouter_chat",
    "intentrouter_chat.web",
    "intentrouter_durable",
    "intentrouter_durable.testing",
    "intentrouter_journal",
    "intentrouter_llm",
    "intentrouter_mcp",
    "intentrouter_otel",
    "intentrouter_remote",
    "intentrouter_resilience",
    "intentrouter_text",
    "intentrouter_transactions",
]


def signature(function):
    """Without annotations, and with only the plain defaults: the rest print unalike by version."""

    def bare(parameter):
        default = parameter.default
        if not isinstance(default, str | int | float | tuple | None | type):
            default = ...
        default = default.value if isinstance(default, enum.Enum) else default
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([bare(each) for each in parameters])).replace("Ellipsis", "...")


def describe_class(name, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("intentrouter")]
    if issubclass(cls, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in cls)
        return
    if issubclass(cls, Exception):
        yield f"{name} is a {cls.__base__.__name__}"
    built = cls.__init__.__module__ if inspect.isfunction(cls.__init__) else ""
    yield name + (signature(cls) if built.startswith("intentrouter") else "")
    members = {member for base in ours for member in vars(base)}
    members |= set(attrs.fields_dict(cls)) if attrs.has(cls) else set()
    for member in sorted(each for each in members if not each.startswith(("_", "intentrouter_"))):
        value = getattr(cls, member, None)
        yield f"{name}.{member}" + (signature(value) if inspect.isroutine(value) else "")


def describe(module):
    for attribute in sorted(module.__all__):
        name, value = f"{module.__name__}:{attribute}", getattr(module, attribute)
        if inspect.isclass(value):
            yield from describe_class(name, value)
        else:
            yield name + (signature(value) if inspect.isroutine(value) else "")


@pytest.mark.parametrize("name", MODULES)
def test_the_public_api_is_as_pinned(name):
    pinned = [line for line in PIN.read_text().splitlines() if line.startswith(f"{name}:")]

    assert list(describe(pytest.importorskip(name))) == pinned


def test_importing_the_core_loads_no_optional_library():
    script = "import sys, intentrouter, intentrouter.wire; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert not {"asyncio", "click", "pydantic", "pytest", "rich"} & set(loaded)


if __name__ == "__main__":
    lines = [line for name in MODULES for line in describe(importlib.import_module(name))]
    PIN.write_text("\n".join(lines) + "\n")
