"""A capability, ready to be matched and called."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from cattrs import Converter

from .._payloads.building import contract_builder, no_payload, payload_builder
from .._values.conditions import conditions_of
from .._values.contracts import Contract
from .._values.definition import AgentDefinition, Capability
from .._values.enums import Effects
from .._values.errors import RegistrationError
from .._values.intents import Pattern
from .._values.response import OutputType
from .._values.settings import Settings


class Binding:
    """One capability of one agent, with its pattern parsed and its types prepared."""

    def __init__(
        self,
        owner: Any,
        definition: AgentDefinition,
        capability: Capability,
        settings: Settings,
    ) -> None:
        self.owner = owner  # the agent's registration, which matching only hands back
        self.agent = definition.name
        self.path = (definition.name,)
        self.definition = definition
        self.capability = capability
        self.effects = capability.effects or Effects.ONCE
        self.is_once = not capability.may_repeat
        self.pattern = Pattern.parse(capability.intent)
        self.conditions = conditions_of(capability.when)
        is_remote = definition.node_id not in (None, settings.node_id)
        specificity = *self.pattern.vagueness, -len(self.conditions)
        self.rank = *specificity, is_remote, definition.node_priority, definition.name
        converter = settings.converter
        self.build_input = self._builder("input", capability.input, converter)
        if capability.contract is not None and capability.contract.takes_nothing:
            self.build_input = no_payload
        self.output = None if capability.output is None else OutputType(capability.output)
        self.build_output = self._builder("output", capability.output, converter)

    def why_once(self) -> str | None:
        """For a peer's agent that has been listed as `once`: its proxy's reason and remedy."""
        reasons = self.definition.metadata.get("counts_as_once")
        if not (isinstance(reasons, Mapping) and (reason := reasons.get(self.capability.intent))):
            return None
        lead = f"Agent {self.agent!r} says that it is repeatable, but counts as `once` here:"
        return f"{lead} {reason}."

    def ties_with(self, other: "Binding") -> bool:
        """Does only the name rank one before the other?"""
        return self.rank[:-1] == other.rank[:-1]

    def _builder(self, role: str, type_: Any, converter: Converter) -> Callable[[Any], Any] | None:
        if type_ is None:
            return None
        make = payload_builder if self.capability.contract is None else contract_builder
        try:
            return make(converter, type_, forbid_extra=self.capability.forbid_extra)
        except RegistrationError as error:
            raise RegistrationError(
                f"Agent {self.agent!r}, {role} of {self.capability.intent!r}: {error}"
            ) from error


class Builders:
    """Those for a sender's contract, which hold whoever serves it."""

    def __init__(self, contract: Contract[Any, Any], converter: Converter) -> None:
        make = partial(contract_builder, converter, forbid_extra=contract.forbid_extra)
        try:
            self.input = no_payload if contract.takes_nothing else make(contract.input)
            self.output = make(contract.output)
        except RegistrationError as error:
            raise RegistrationError(f"The contract {str(contract)!r}: {error}") from error
        self.output_type = OutputType(contract.output)
