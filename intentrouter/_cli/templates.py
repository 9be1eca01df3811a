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

_PACKAGE = '''\
"""The $plugin plugin for intentrouter."""

from dataclasses import dataclass

from intentrouter import AgentProtocol, IntentEnvelope, agent, hookimpl


@dataclass
class Person:
    name: str


@agent("$plugin.greet", input=Person)
def ${stem}_greeter(env: IntentEnvelope[Person]) -> dict[str, str]:
    """Greets a person by name."""
    return {"text": f"Hello, {env.payload.name}"}


@hookimpl
def intentrouter_agents() -> list[AgentProtocol]:
    return [${stem}_greeter]
'''

_TESTS = """\
from intentrouter import ErrorCode, Router

from intentrouter_$stem import ${stem}_greeter


def test_a_person_is_greeted_by_name(agent_harness):
    response = agent_harness(${stem}_greeter).send("$plugin.greet", {"name": "Ada"})
    assert response.payload == {"text": "Hello, Ada"}


def test_a_payload_without_a_name_is_refused(agent_harness):
    response = agent_harness(${stem}_greeter).send("$plugin.greet", {})
    assert response.error.code == ErrorCode.VALIDATION_ERROR


def test_the_installed_plugin_is_found():
    with Router(strict=True) as router:
        router.load_plugins(["$plugin"])
        assert "${stem}_greeter" in router.agents
"""

FILES = {
    "pyproject.toml": _PYPROJECT,
    "README.md": _README,
    ".gitignore": "__pycache__/\n*.egg-info/\nbuild/\ndist/\n",
    "intentrouter_$stem/__init__.py": _PACKAGE,
    "intentrouter_$stem/py.typed": "",
    "tests/test_$stem.py": _TESTS,
}

NEXT_STEPS = """\
Install it, try it and test it:
  pip install -e "./$folder[test]"
  intentrouter send $plugin.greet name=Ada
  pytest $folder"""
