"""A capability, ready to be matched and called."""

from collections.abc import Callable
from typing import Any

from cattrs import Converter

from .._payloads.building import payload_builder
from .._values.conditions import conditions_of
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
        self.output = None if capability.output is None else OutputType(capability.output)
        self.build_output = self._builder("output", capability.output, converter)

    def ties_with(self, other: "Binding") -> bool:
        """Does only the name rank one before the other?"""
        return self.rank[:-1] == other.rank[:-1]

    def _builder(self, role: str, type_: Any, converter: Converter) -> Callable[[Any], Any] | None:
        if type_ is None:
            return None
        try:
            return payload_builder(converter, type_, forbid_extra=self.capability.forbid_extra)
        except RegistrationError as error:
            raise RegistrationError(
                f"Agent {self.agent!r}, {role} of {self.capability.intent!r}: {error}"
            ) from error
