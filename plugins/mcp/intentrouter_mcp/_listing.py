"""What a tool says of itself, drawn from the capabilities that can come to answer it."""

import json
from typing import Any, NamedTuple

from mcp.types import Tool

from intentrouter import AgentDefinition, Capability, IntentRef, Router, RoutingStrategy
from intentrouter.plugin_kit import is_sensitive

from ._agents import KIND
from ._effects import hints_for
from ._payloads import sendable
from ._schemas import ANY_OBJECT, Schema, either_schema, tool_schema

INPUT_KEY = "input"
RESULT_KEY = "result"


class Offer(NamedTuple):
    definition: AgentDefinition
    capability: Capability

    @property
    def description(self) -> str:
        return self.capability.description or self.definition.description


class Listing(NamedTuple):
    tool: Tool
    wraps_input: bool
    wraps_output: bool


def offers_for(router: Router, intent: IntentRef) -> list[Offer]:
    """The capabilities that can come to answer, in rank order."""
    plan, offers = router.explain(intent), []
    for candidate in plan.candidates:
        capability, serving = candidate.capability, router.agents.get(candidate.agent)
        if capability and serving:
            offers.append(Offer(serving.definition, capability))
        if plan.strategy is RoutingStrategy.DIRECT and not (capability and capability.when):
            break
    return offers


def listing_of(router: Router, name: str, intent: IntentRef, offers: list[Offer]) -> Listing:
    cases = [offer for offer in offers if offer.capability.when]
    others = [offer for offer in offers if not offer.capability.when]
    schema, wraps_input = _input_schema(router, intent, cases, others)
    tool = Tool(
        name=name,
        description=_description(cases, others),
        input_schema=schema,
        annotations=hints_for(router, intent),
    )
    outputs, wraps_output = [offer.capability.output for offer in offers], False
    # Clients hold a result to this schema, so it has to be true of whichever agent answers.
    if all(map(_is_declared, outputs)):
        tool.output_schema, wraps_output = tool_schema(
            f"The output of {intent}", outputs, RESULT_KEY, router.converter, output=True
        )
    return Listing(tool, wraps_input, wraps_output)


def _input_schema(
    router: Router, intent: IntentRef, cases: list[Offer], others: list[Offer]
) -> tuple[Schema, bool]:
    """Of those with no condition, the first that declares an input speaks for all."""
    first = (cases + others)[0].definition
    if not cases and first.kind == KIND and "input_schema" in first.metadata:
        return ANY_OBJECT | sendable(first.metadata["input_schema"], None), False
    speaker = sorted(others, key=lambda offer: not _is_declared(offer.capability.input))[:1]
    capabilities = [offer.capability for offer in cases + speaker]
    types = [one.input if _is_declared(one.input) else dict for one in capabilities]
    describe = tool_schema if all(one == types[0] for one in types) else either_schema
    is_closed = all(one.forbid_extra for one in capabilities)
    schema, is_wrapped = describe(
        f"The input of {intent}", types, INPUT_KEY, router.converter, forbid_extra=is_closed
    )
    if schema.get("additionalProperties") == {}:
        del schema["additionalProperties"]  # it says nothing
    if cases and not is_wrapped and not is_closed:
        # A condition may read what the type leaves out, and a model sends only what is listed.
        keys = [path.partition(".")[0] for offer in cases for path in offer.capability.when]
        schema["properties"] = {key: {} for key in keys} | schema["properties"]
    return schema, is_wrapped


def _is_declared(type_: object) -> bool:
    return type_ not in (None, Any)


def _description(cases: list[Offer], others: list[Offer]) -> str | None:
    general = next(filter(None, (offer.description for offer in others)), None)
    if not cases:
        return general
    lines = [
        f"When {_condition(one.capability)}: {one.description or 'accepted.'}" for one in cases
    ]
    rest = (general or "accepted.") if others else "refused."
    return "\n".join([*dict.fromkeys(lines), f"Otherwise: {rest}"])


def _condition(capability: Capability) -> str:
    parts = []
    for path, wanted in capability.when.items():
        values = wanted if isinstance(wanted, tuple) else (wanted,)
        shown = " or ".join(json.dumps(value) for value in values)
        parts.append(f"{path} is {'the right one' if is_sensitive(path) else shown}")
    return " and ".join(parts)
