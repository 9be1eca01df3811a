"""A router's intents as a model's tools."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple

import attrs

from .. import wire
from .._dispatch.unfit import payload_failure
from .._logs import router_log
from .._payloads.building import contract_builder, no_payload
from .._payloads.faults import PayloadError
from .._router.router import Router
from .._values import checks
from .._values.contracts import Name
from .._values.definition import AgentDefinition, Capability
from .._values.enums import Effects, ErrorCode, RoutingStrategy
from .._values.errors import ErrorInfo, RegistrationError
from .._values.intents import IntentRef, Pattern, pattern_text
from .._values.mappings import is_sensitive
from ._schemas import Schema, either_schema, tool_schema

__all__ = ["Tool", "distinct_names", "list_tools", "payload_fault"]

_INPUT_KEY, _OUTPUT_KEY = "input", "result"
# Only an agent may send these, from inside a durable request.
_NEVER_OFFERED = ("human.ask", "durable.sleep", "durable.wait_for", "durable.start", "durable.undo")
_ANY_OBJECT: Schema = {"type": "object", "properties": {}}  # some models insist on `properties`


@attrs.frozen(kw_only=True)
class Tool:
    """What a model is told of an intent, drawn from the `agents` that can come to answer it.

    `name` has only letters, digits, `_` and `-`. `dotted_name` keeps the dots, as MCP allows.
    Both schemas are of objects: any other value goes under `input_key` or `output_key`.
    `effects` is the most that one of the agents may do.
    """

    intent: IntentRef
    name: str
    dotted_name: str
    description: str | None
    agents: tuple[str, ...]
    effects: Effects
    input_schema: dict[str, Any]
    input_key: str | None
    output_schema: dict[str, Any] | None
    output_key: str | None


class _Offer(NamedTuple):
    definition: AgentDefinition
    capability: Capability

    @property
    def description(self) -> str:
        return self.capability.description or self.definition.description


def list_tools(router: Router, patterns: Iterable[Name]) -> list[Tool]:
    """The exact intents that match. As in a capability, a name with no version means the first.

    One whose payload cannot be built from JSON, such as an ORM's row, is left out with a warning.
    """
    texts = checks.sequence("patterns", patterns, pattern_text)
    wanted = [Pattern.parse(each) for each in texts]
    served = [each.intent for one in router.agents.values() for each in one.definition.capabilities]
    # Named in full, an intent is exact even if only a prefix serves it.
    exact = filter(None, map(_exact, (*served, *texts)))
    intents = {str(intent) for intent in exact if intent.name not in _NEVER_OFFERED}
    plain, dotted = _names(intents, r"[^\w-]", 64), _names(intents, r"[^\w.-]", 128)
    tools = []
    for text in sorted(intents):
        intent = IntentRef(text)
        if any(each.matches(intent) for each in wanted) and (offers := _offers(router, intent)):
            try:
                tools.append(_tool(router, intent, plain[text], dotted[text], offers))
            except RegistrationError as error:
                router_log.warning("%r is no tool, as its payload is not JSON. %s", text, error)
    return tools


def payload_fault(router: Router, intent: Name, payload: Any) -> ErrorInfo | None:
    """Why the first agent for the intent would not take this payload. It runs no agent."""
    plan = router.explain(intent, payload=payload)
    capability = next((each.capability for each in plan.candidates if each.capability), None)
    if capability is None:
        message = f"No agent serves {str(plan.intent)!r} for this payload."
        return ErrorInfo(ErrorCode.CAPABILITY_NOT_FOUND, message)
    try:
        if capability.contract is not None and capability.contract.takes_nothing:
            no_payload(payload)
        elif capability.input is not None:
            is_closed = capability.forbid_extra
            contract_builder(router.converter, capability.input, forbid_extra=is_closed)(payload)
    except PayloadError as error:
        lead = f"The payload does not fit {str(plan.intent)!r}"
        return payload_failure(ErrorCode.VALIDATION_ERROR, lead, error)
    return None


def distinct_names(mended: Mapping[str, str], limit: int) -> dict[str, str]:
    """Each original's mended name, with a hash at its end if it clashes or is over the limit.

    A name that needed no mending never gives way.
    """
    claims = Counter(mended.values())
    names = {}
    for original, name in sorted(mended.items()):
        if not 0 < len(name) <= limit or (claims[name] > 1 and name != original):
            digest = sha256(original.encode(errors="backslashreplace")).hexdigest()
            name = f"{name[: limit - 9]}_{digest[:8]}"
        names[original] = name
    return names


def _names(intents: Iterable[str], illegal: str, limit: int) -> dict[str, str]:
    pattern = re.compile(illegal, re.ASCII)
    mended = {each: pattern.sub("_", each.replace("@", "_v")) for each in intents}
    return distinct_names(mended, limit)


def _exact(pattern: str) -> IntentRef | None:
    """An exact name that serves many versions stands for the first of them."""
    name, _, version = pattern.partition("@")
    first = "1.0" if version in ("", "*") else version.replace("*", "0")
    return None if "*" in name else IntentRef(name, first)


def _offers(router: Router, intent: IntentRef) -> list[_Offer]:
    """The capabilities that can come to answer, in rank order."""
    plan, offers = router.explain(intent), []
    for candidate in plan.candidates:
        capability, serving = candidate.capability, router.agents.get(candidate.agent)
        if capability and serving:
            offers.append(_Offer(serving.definition, capability))
        if plan.strategy is RoutingStrategy.DIRECT and not (capability and capability.when):
            break
    return offers


def _tool(router: Router, intent: IntentRef, name: str, dotted: str, offers: list[_Offer]) -> Tool:
    cases = [offer for offer in offers if offer.capability.when]
    others = [offer for offer in offers if not offer.capability.when]
    input_schema, wraps_input = _input_schema(router, intent, cases, others)
    output_schema, wraps_output = _output_schema(router, intent, offers)
    effects = {offer.capability.effects or Effects.ONCE for offer in offers}
    return Tool(
        intent=intent,
        name=name,
        dotted_name=dotted,
        description=_description(cases, others),
        agents=tuple(offer.definition.name for offer in offers),
        effects=max(effects, key=[Effects.NONE, Effects.REPEATABLE, Effects.ONCE].index),
        input_schema=input_schema,
        input_key=_INPUT_KEY if wraps_input else None,
        output_schema=output_schema,
        output_key=_OUTPUT_KEY if wraps_output else None,
    )


def _input_schema(
    router: Router, intent: IntentRef, cases: list[_Offer], others: list[_Offer]
) -> tuple[Schema, bool]:
    """Of those with no condition, the first that declares an input speaks for all."""
    first, capability = (cases + others)[0]
    if not cases and first.kind == "mcp" and "input_schema" in first.metadata:
        return _ANY_OBJECT | wire.to_dict(first.metadata["input_schema"]), False
    if capability.contract is not None and capability.contract.takes_nothing:
        return _ANY_OBJECT | {"additionalProperties": False}, False
    speaker = sorted(others, key=lambda offer: not _is_declared(offer.capability.input))[:1]
    capabilities = [offer.capability for offer in cases + speaker]
    types = [one.input if _is_declared(one.input) else dict for one in capabilities]
    describe = tool_schema if all(one == types[0] for one in types) else either_schema
    is_closed = all(one.forbid_extra for one in capabilities)
    schema, is_wrapped = describe(
        f"The input of {intent}", types, _INPUT_KEY, router.converter, forbid_extra=is_closed
    )
    if schema.get("additionalProperties") == {}:
        del schema["additionalProperties"]  # it says nothing
    if cases and not is_wrapped and not is_closed:
        # A condition may read what the type leaves out, and a model sends only what is listed.
        keys = [path.partition(".")[0] for offer in cases for path in offer.capability.when]
        schema["properties"] = {key: {} for key in keys} | schema["properties"]
    return schema, is_wrapped


def _output_schema(
    router: Router, intent: IntentRef, offers: list[_Offer]
) -> tuple[Schema | None, bool]:
    """Clients hold a result to this schema, so it has to be true of whichever agent answers."""
    outputs = [offer.capability.output for offer in offers]
    if all(map(_is_declared, outputs)):
        with suppress(RegistrationError):  # a contract's class that has no schema
            subject = f"The output of {intent}"
            return tool_schema(subject, outputs, _OUTPUT_KEY, router.converter, output=True)
    return None, False


def _is_declared(type_: object) -> bool:
    return type_ not in (None, Any)


def _description(cases: list[_Offer], others: list[_Offer]) -> str | None:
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
