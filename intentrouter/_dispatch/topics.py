"""Notifying a topic's subscribers: now, or when a plugin that holds a transaction says so."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from .._current import run_at
from .._hooks.calling import HOOK_FAULTS
from .._hosting.runtime import Runtime
from .._logs import FieldLogger, request_fields, router_log
from .._payloads.faults import PayloadError
from .._values.contracts import Contract
from .._values.enums import ErrorCode
from .._values.envelope import IntentEnvelope, evolve_envelope
from .._values.response import AgentResponse, IntentError
from .._values.text import type_name
from .attempt import Attempt
from .envelopes import as_follow_up
from .guards import refuse_emit
from .isolation import copy_containers
from .pipeline import route_later
from .unfit import payload_failure


def checked_news(runtime: Runtime, topic: object, payload: Any) -> Any:
    """The payload, for each subscriber to build. Checked here, since there may be none."""
    if not (isinstance(topic, Contract) and topic.is_topic):
        raise TypeError(f"notify() takes a Topic, not {type_name(topic)}. Use call() or send().")
    try:
        runtime.table.builders(topic).input(payload)
    except PayloadError as error:
        lead = f"The payload does not fit {str(topic)!r}"
        failure = payload_failure(ErrorCode.VALIDATION_ERROR, lead, error)
        raise IntentError(AgentResponse.failure(failure)) from None
    return payload


def is_deferred(
    runtime: Runtime, envelope: IntentEnvelope, services: Mapping[Any, Any], sender: Attempt | None
) -> bool:
    """Has a plugin taken the notification, to deliver it later?"""
    if not runtime.hooks.defer or (sender and refuse_emit(sender.registration, envelope.intent)):
        return False
    if sender is not None and (sender.bars_effects() or not sender.is_awaited):
        return False  # as a root it would escape what holds for its sender's follow-ups
    kept = evolve_envelope(envelope, payload=copy_containers(envelope.payload))
    if sender is not None:
        services = {**sender.request.services, **services}
        kept = kept if kept.metadata.causation_id else as_follow_up(sender, kept)
    deliver = partial(_deliver, partial(route_later, runtime, kept, services, sender), kept)
    arguments = {"envelope": kept, "attempt": sender, "services": services, "deliver": deliver}
    for hook in runtime.hooks.defer:
        try:
            if hook.call(arguments):
                return True
        except HOOK_FAULTS as error:
            raise IntentError(AgentResponse.failure(hook.raised(error, arguments))) from error
    return False


def _deliver(route: Callable[[], AgentResponse], envelope: IntentEnvelope) -> None:
    log_failures(envelope, run_at(None, route))


def log_failures(envelope: IntentEnvelope, response: AgentResponse) -> None:
    failures = [each for each in response.attempts if not each.ok]
    if not response.ok and (response.metadata.agent is None or not failures):
        failures.append(response)
    for each in failures:
        who = f"Subscriber {each.metadata.agent!r}" if each.metadata.agent else "The notification"
        fields = {"agent": each.metadata.agent, **request_fields(envelope)}
        FieldLogger(router_log, fields).error(
            "%s of %r failed: %s", who, str(envelope.intent), each.error
        )
