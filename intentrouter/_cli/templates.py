"""The project that `intentrouter new` writes, as `string.Template` texts."""

_PYPROJECT = """\
[build-system]
requires = ["setuptools>=68"]
build-backend = "setuptools.build_meta"

[project]
name = "$distribution"
version = "0.1.0"
description = "A plugin for intentrouter"
readme = "README.md"
requires-python = ">=3.11"
dependencies = ["intentrouter>=$version"]

[project.optional-dependencies]
test = ["pytest"]

# This makes it a plugin. The key is its name, and the value the module with its hooks.
[project.entry-points.intentrouter]
$plugin = "intentrouter_$stem"

[tool.setuptools.packages.find]
include = ["intentrouter_$stem*"]

[tool.setuptools.package-data]
intentrouter_$stem = ["py.typed"]
"""

_README = """\
# $distribution

A plugin for intentrouter. In an environment that has intentrouter, from this folder:

```console
pip install -e ".[test]"
intentrouter send $plugin.greet name=Ada
pytest
```
"""

_CONTRACTS = '''\
"""The intents of the $plugin plugin, for its callers and its handlers alike."""

from dataclasses import dataclass

from intentrouter import Intent


@dataclass
class Person:
    name: str


@dataclass
class Greeting:
    text: str


# Leave `effects` out for an intent that changes something and must not run twice.
GREET = Intent[Person, Greeting]("$plugin.greet", effects="none")
'''

_PACKAGE = '''\
"""The $plugin plugin for intentrouter."""

from intentrouter import AgentProtocol, hookimpl

from .contracts import GREET, Greeting, Person


@GREET.handler()
def greet(person: Person) -> Greeting:
    """Greets a person by name."""
    return Greeting(f"Hello, {person.name}")


@hookimpl
def intentrouter_agents() -> list[AgentProtocol]:
    return [greet]
'''

_TESTS = """\
from intentrouter import ErrorCode

from intentrouter_$stem import greet
from intentrouter_$stem.contracts import GREET, Greeting, Person


def test_a_person_is_greeted_by_name(agent_harness):
    assert agent_harness(greet).call(GREET, Person("Ada")) == Greeting("Hello, Ada")


def test_a_payload_without_a_name_is_refused(agent_harness):
    response = agent_harness(greet).send("$plugin.greet", {})
    assert response.error.code == ErrorCode.VALIDATION_ERROR


def test_the_installed_plugin_is_found(agent_harness):
    assert "intentrouter_$stem.greet" in agent_harness("$plugin").router.agents
"""

FILES = {
    "pyproject.toml": _PYPROJECT,
    "README.md": _README,
    ".gitignore": "__pycache__/\n*.egg-info/\nbuild/\ndist/\n",
    "intentrouter_$stem/__init__.py": _PACKAGE,
    "intentrouter_$stem/contracts.py": _CONTRACTS,
    "intentrouter_$stem/py.typed": "",
    "tests/test_$stem.py": _TESTS,
}

NEXT_STEPS = """\
Install it, try it and test it:
  pip install -e "./$folder[test]"
  intentrouter send $plugin.greet name=Ada
  pytest $folder"""
