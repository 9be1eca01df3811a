"""What a `TextRouter` was given, and which examples of a router that lets it learn from."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs

from intentrouter import BaseAgent, IntentRef, Router
from intentrouter.plugin_kit import IntentPattern, printable

from . import _checks
from ._checks import Examples, Model
from ._errors import TextError
from ._files import read_labelled

CLASSIFY = "text.classify"
ROUTE = "text.route"

GivenExamples = Mapping[str, Iterable[str]] | str | os.PathLike[str] | None


@attrs.frozen(kw_only=True)
class Settings:
    model: Model
    examples: Examples
    out_of_scope: tuple[str, ...]
    threshold: float | None
    intents: tuple[IntentPattern, ...] | None
    language: str

    def examples_in(self, router: Router) -> Examples:
        """The examples of every intent that text may reach at this moment."""
        found: dict[str, list[str]] = defaultdict(list)
        for intent, texts in self.examples.items():
            found[intent] += texts
        for agent in router.agents.values():
            if self.intents is not None or not _is_a_peers(agent, router):
                for capability in agent.definition.capabilities:
                    if capability.examples:
                        found[str(IntentRef(capability.intent))] += capability.examples
        return _checks.examples({name: found[name] for name in found if self._allows(name)})

    def _allows(self, intent: str) -> bool:
        if intent in (CLASSIFY, ROUTE):
            return False
        return self.intents is None or any(each.matches(intent) for each in self.intents)


def input_types(router: Router, intent: str) -> list[Any]:
    """The `input=` of each agent that could get the intent and has one, by rank."""
    capabilities = (each.capability for each in router.explain(intent).candidates)
    return [each.input for each in capabilities if each and each.input is not None]


def _is_a_peers(agent: BaseAgent, router: Router) -> bool:
    """A peer writes its own definitions, so one that claims this router's node is a peer still."""
    node_id = agent.definition.node_id
    return node_id is not None and (agent.is_proxy or node_id != router.node_id)


def read_examples(given: GivenExamples) -> tuple[Examples, tuple[str, ...]]:
    """The examples by intent, and the texts that a file has with no intent."""
    if not isinstance(given, str | os.PathLike):
        return _by_exact_intent(_checks.examples({} if given is None else given)), ()
    labelled: dict[str, list[str]] = defaultdict(list)
    for text, intent in read_labelled(Path(given)):
        labelled[intent or ""].append(text)
    out_of_scope = tuple(labelled.pop("", ()))
    try:
        return _by_exact_intent(labelled), out_of_scope
    except ValueError as error:
        raise TextError(f"{printable(os.fspath(given))}: {error}") from None


def _by_exact_intent(examples: Mapping[str, Iterable[str]]) -> Examples:
    merged: dict[str, list[str]] = defaultdict(list)
    for intent, texts in examples.items():
        merged[str(IntentRef(intent))] += texts  # `a` and `a@1.0` are one intent
    return _checks.examples(merged)
