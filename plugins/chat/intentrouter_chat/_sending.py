"""Sending a task's intent, and what its answer means for the person."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import cattrs

from intentrouter import AgentContext, AgentResponse, Effects, ErrorCode, ErrorInfo, Router
from intentrouter.plugin_kit import IDEMPOTENCY_KEY, printable

from ._contract import Status
from ._gates import FOR_THE_PERSON, NOT_CONFIRMED, Why, for_the_person, sending
from ._phrases import Phrases
from ._pieces import unheard
from ._session import Task
from ._wording import Wording, capability_of

_SET_UP = (
    ErrorCode.CAPABILITY_NOT_FOUND,
    ErrorCode.ROUTING_ERROR,
    ErrorCode.SERVICE_ERROR,
    ErrorCode.UNAUTHORIZED,
)


class Outcome(NamedTuple):
    text: str
    status: Status


class Unfit(Exception):
    """The payload's type refuses it. `paths` are like `$.quantity` or `quantity`."""

    def __init__(self, paths: list[str]) -> None:
        self.paths = paths


class Sender:
    """For one message."""

    def __init__(
        self, router: Router, context: AgentContext, wording: Wording, phrases: Phrases
    ) -> None:
        self._router, self._context = router, context
        self._wording, self._say = wording, phrases.say

    def effects(self, task: Task) -> set[Effects]:
        """Those of each agent that could get it."""
        plan = self._router.explain(task.intent, payload=task.payload).candidates
        return {each.capability.effects or Effects.ONCE for each in plan if each.capability}

    def built(self, task: Task) -> object:
        """The payload as its type, so that nobody confirms what would be refused."""
        capability = capability_of(self._router, task.intent)
        if capability is None or capability.input is None or not task.payload:
            return task.payload
        try:
            return self._router.converter.structure(task.payload, capability.input)
        except Exception as error:  # a validator may raise anything
            paths = [each.rpartition(" @ ")[2] for each in cattrs.transform_error(error)]
            # A validator's fault has no path, but its message usually names the field.
            raise Unfit([*paths, *re.findall(r"\w+", repr(error))]) from error

    def question(self, task: Task, built: object) -> Outcome:
        """The confirmation, or else why the intent is refused."""
        admitted = self.emit(Why.PROPOSED, task.intent, task.payload)
        if admitted.error != NOT_CONFIRMED:
            return self.failure(task, admitted.error or NOT_CONFIRMED)
        capability = capability_of(self._router, task.intent)
        asker = capability.contract.confirm if capability and capability.contract else None
        if asker is None or isinstance(asker, str):
            return Outcome(self._wording.confirmation(task, built), "confirming")
        with unheard():
            asked = self.emit(Why.CONFIGURED, str(asker), task.payload)
        if asked.error is not None:
            return self.failure(task, asked.error)
        if not isinstance(asked.payload, str) or not asked.payload.strip():
            return Outcome(self._wording.confirmation(task, built), "confirming")
        return Outcome(self._wording.completed(asked.payload, task), "confirming")

    def emit(self, why: Why, intent: str, payload: Any) -> AgentResponse:
        with sending(why):
            return self._context.emit_intent(intent, payload)

    def send_confirmed(self, task: Task, key: str) -> AgentResponse:
        """Its own key makes it a durable request, where there is a `Durable`."""
        with sending(Why.CONFIRMED):
            return self._router.send(task.intent, task.payload, headers={IDEMPOTENCY_KEY: key})

    def outcome(self, task: Task, response: AgentResponse) -> Outcome:
        if response.error is not None:
            return self.failure(task, response.error)
        return Outcome(self._wording.result(task, response.payload), "done")

    def stored_result(self, task: Task, result: Any) -> Outcome:
        """From JSON data, whereas `reply=` expects the contract's type."""
        capability = capability_of(self._router, task.intent)
        if capability is not None and capability.output is not None:
            with suppress(Exception):  # the type may have changed while the request waited
                result = self._router.converter.structure(result, capability.output)
        return Outcome(self._wording.result(task, result), "done")

    def stored_failure(self, task: Task, error: ErrorInfo) -> Outcome:
        """A process with no conversation may have run it, and then nothing has marked it."""
        is_listed = error.code is ErrorCode.REJECTED  # in the contract's `raises`
        return self.failure(task, for_the_person(error) if is_listed else error)

    def failure(self, task: Task, error: ErrorInfo) -> Outcome:
        texts = [self._say("unsure")] if error.may_have_run else []
        if own := error.details.get(FOR_THE_PERSON):
            return Outcome(" ".join([str(own), *texts]), "failed")
        self._context.logger.warning("%r failed with %s", task.intent, _first_cause(error))
        is_refusal = error.code in (ErrorCode.UNAUTHORIZED, ErrorCode.LICENSE_REQUIRED)
        return Outcome(
            texts[0] if texts else self._say("refused" if is_refusal else "failed"), "failed"
        )

    def is_from_an_assistant(self, response: AgentResponse) -> bool:
        """A proxy may copy its peer's kind."""
        agent = self._router.agents.get(response.metadata.agent or "")
        return agent is not None and not agent.is_proxy and agent.definition.kind == "assistant"


def _first_cause(error: ErrorInfo) -> str:
    """For the log. Other messages than those about the host's set-up may quote the person."""
    while error.cause is not None:
        error = error.cause
    return printable(f"{error.code}: {error.message}" if error.code in _SET_UP else str(error.code))


def faulty_paths(error: ErrorInfo | None) -> list[str]:
    """Where an agent found its payload wrong, before it did anything."""
    if error is None or error.code is not ErrorCode.VALIDATION_ERROR or error.may_have_run:
        return []
    faults = error.details.get("errors")
    listed = faults if isinstance(faults, list | tuple) else ()
    return [str(each.get("path")) for each in listed if isinstance(each, Mapping)]
