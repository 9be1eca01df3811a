"""The faults in a router's wiring that a person would otherwise be the first to meet."""

from collections.abc import Iterator, Mapping
from typing import Any

from intentrouter import Capability, PluginError, Router
from intentrouter.plugin_kit import did_you_mean
from intentrouter_text import TextReader

from ._agent import NO_TEXT_ROUTER
from ._phrases import placeholders


def faults(router: Router, named: Mapping[str, str | None]) -> Iterator[str]:
    for role, intent in named.items():
        if intent is not None and not (plan := router.explain(intent)).candidates:
            hint = did_you_mean(intent, plan.suggestions)
            yield f"No agent serves {intent!r}, the conversation's {role}.{hint}"
    try:
        reader = router.find_plugin(TextReader)
    except PluginError:
        yield NO_TEXT_ROUTER
        return
    listed = (each for agent in router.agents.values() for each in agent.definition.capabilities)
    for capability in {each.intent: each for each in listed if each.contract}.values():
        yield from _in_contract(router, reader, capability)


def _in_contract(router: Router, reader: TextReader, capability: Capability) -> Iterator[str]:
    contract: Any = capability.contract
    if not (contract.examples or contract.prompts or contract.confirm):
        return
    name, fields = str(contract), reader.form(contract.ref).fields
    for field in contract.prompts.keys() - fields.keys():
        hint = did_you_mean(field, fields)
        yield f"{name!r} has a prompt for {field!r}, which is no field.{hint}"
    for field, each in fields.items():
        if contract.examples and each.required and each.kind == "other":
            yield f"{name!r} needs {field!r}, which nobody can type in. Give it a default."
    if contract.examples and contract.input in (int, float, bool):
        yield f"The payload of {name!r} has no field to ask for. Put the value in a dataclass."
    if isinstance(contract.confirm, str):
        try:
            named = {each.partition(".")[0] for each in placeholders(contract.confirm)}
        except ValueError as error:
            yield f"confirm= of {name!r} has a stray brace: {error}."
            return
        for field in sorted(named - fields.keys()):
            hint = did_you_mean(field, fields)
            yield f"confirm= of {name!r} names {field!r}, which is no field.{hint}"
    elif contract.confirm is not None and not router.explain(contract.confirm).candidates:
        yield f"No agent serves {str(contract.confirm)!r}, which words the question for {name!r}."
