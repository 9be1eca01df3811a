"""An agent as one router holds it: what it offers, and the guards on its door."""

import inspect
import logging
import threading
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from .._dispatch.scopes import cut_context, cut_metadata, narrower
from .._logs import log_exception
from .._payloads import default_converter
from .._payloads.building import PayloadError, payload_builder
from .._values.definition import AgentDefinition, Capability
from .._values.enums import ContextScope, ErrorCode
from .._values.envelope import IntentEnvelope, evolve_envelope
from .._values.errors import ErrorInfo, RegistrationError
from .._values.intents import IntentRef, Pattern
from .._values.mappings import EMPTY
from .._values.request import NO_CONTEXT, UNROUTED, IntentContext, evolve_path
from .in_flight import InFlight
from .lifecycle import Lifecycle
from .runtime import Host
from .tree import Attempt

if TYPE_CHECKING:
    from .._agents.base import BaseAgent

T = TypeVar("T")
F = TypeVar("F")

_NO_SCOPE = ContextScope.NONE


class Binding:
    """One capability of one agent, ready to be matched and called."""

    def __init__(self, registration: "Registration", capability: Capability) -> None:
        self.registration = registration
        self.capability = capability
        self.pattern = Pattern.parse(capability.intent)
        self.build_input = self._builder("input", capability.input)
        self.build_output = self._builder("output", capability.output)

    def _builder(self, role: str, kind: Any) -> Callable[[Any], Any] | None:
        if kind is None:
            return None
        converter = self.registration.host.settings.converter or default_converter()
        try:
            return payload_builder(converter, kind, forbid_extra=self.capability.forbid_extra)
        except RegistrationError as error:
            raise RegistrationError(
                f"Agent {self.registration.name!r}, {role} of {self.capability.intent!r}: {error}"
            ) from error


class Registration:
    def __init__(
        self,
        agent: "BaseAgent",
        definition: AgentDefinition,
        host: Host,
        *,
        origin: str,
        parent: "Registration | None",
        config: Mapping[str, Any],
    ) -> None:
        self.agent = agent
        self.definition = definition
        self.name = definition.name
        self.path = (definition.name,)
        self._first_on_path = evolve_path(UNROUTED, self.path, ())
        self.host = host
        self.registered = True
        self.origin = origin
        self.parent = parent
        self.config = config
        self.scope = narrower(definition.context_scope, host.settings.max_scope)
        self.bindings = [Binding(self, capability) for capability in definition.capabilities]
        self.emits = [Pattern.parse(text) for text in definition.emits or ()]
        self.in_flight: InFlight[Attempt] = InFlight(open=False)
        self._worker_share = (host.settings.max_workers + 1) // 2
        self._calls_below_limit = 0 if definition.max_concurrency else self._worker_share
        self.lifecycle = Lifecycle(self)
        self.lock = threading.Lock()

    def forget_threads(self) -> None:
        self.in_flight.forget_threads()
        self.lifecycle.forget_threads()
        self.lock = threading.Lock()

    @cached_property
    def log(self) -> logging.Logger:
        return logging.getLogger(f"intentrouter.agents.{self.name}")

    def enter(self, attempt: Attempt) -> ErrorInfo | None:
        """Count the call in, or say why the agent cannot take it now."""
        if len(self.in_flight.inside) < self._calls_below_limit:
            return None if self.in_flight.enter(attempt) else self.lifecycle.not_ready()
        with self.lock:
            if self.in_flight.open and (full := self._why_full()):
                return ErrorInfo(ErrorCode.AGENT_BUSY, f"Agent {self.name!r} {full}. Try later.")
            return None if self.in_flight.enter(attempt) else self.lifecycle.not_ready()

    def _why_full(self) -> str | None:
        limit = self.definition.max_concurrency
        if limit is not None and len(self.in_flight.inside) >= limit:
            return f"is at max_concurrency={limit}"
        # The pool charges a worker to the agent that it started with, not to one that hangs in a
        # follow-up. Without this, such an agent would get the workers of all that emit to it.
        workers, own = self.host.worker_threads, threading.get_ident()
        if own in workers:
            held = {thread for thread in self.in_flight.inside.copy().values() if thread in workers}
            if len(held - {own}) >= self._worker_share:
                return f"holds half of max_workers={self.host.settings.max_workers}"
        return None

    def view(self, attempt: Attempt, env: IntentEnvelope) -> IntentEnvelope | ErrorInfo:
        """The envelope as this agent may see it, or why it may not."""
        feature = self.definition.feature
        if feature is not None and not self.has_feature(feature, env.context):
            return self._locked(feature)
        payload = env.payload
        if attempt.binding.build_input is not None:
            try:
                payload = attempt.binding.build_input(payload)
            except PayloadError as payload_error:
                return payload_failure(
                    ErrorCode.VALIDATION_ERROR,
                    f"The payload does not fit {self.name!r}",
                    payload_error,
                )
        context, metadata, path = env.context, attempt.request.metadata, env.routing_metadata
        if context is not NO_CONTEXT:
            context = attempt.seen_context = cut_context(context, self.scope)
        if self.scope is _NO_SCOPE:
            metadata = cut_metadata(metadata, self.scope)
        if path is UNROUTED:
            path = self._first_on_path
        else:
            path = evolve_path(UNROUTED, path.decision_path + self.path, path.call_chain)
        return evolve_envelope(env, env.intent, payload, context, metadata, env.routing, path)

    def has_feature(self, feature: str, context: IntentContext) -> bool:
        ask = self.host.settings.has_feature
        return ask is not None and self.guarded("has_feature", False, _ask, ask, feature, context)

    def _locked(self, feature: str) -> ErrorInfo:
        message = f"Agent {self.name!r} needs the feature {feature!r}, which is not granted."
        if self.host.settings.has_feature is None:
            message += " Grant features with Router(has_feature=...)."
        return ErrorInfo(ErrorCode.LICENSE_REQUIRED, message, details={"feature": feature})

    def refuse_emit(self, intent: IntentRef) -> ErrorInfo | None:
        if self.definition.emits is None or any(each.matches(intent) for each in self.emits):
            return None
        return ErrorInfo(
            ErrorCode.UNAUTHORIZED,
            f"Agent {self.name!r} may not emit {str(intent)!r}. Add it to the agent's `emits`.",
        )

    def guarded(self, what: str, failed: F, function: Callable[..., T], *args: Any) -> T | F:
        """Call a user's function. If it raises, log that and return `failed`."""
        try:
            return function(*args)
        except self.host.settings.propagate:
            raise
        except Exception as error:
            self.log_exception(f"{what} raised for agent {self.name!r}", error)
            return failed

    def log_exception(
        self, message: str, error: BaseException, fields: Mapping[str, Any] = EMPTY
    ) -> None:
        log_exception(self.log, message, error, {"agent": self.name, **fields})


def _ask(has_feature: Callable[..., Any], feature: str, context: IntentContext) -> bool:
    answer = has_feature(feature, context)
    if inspect.isawaitable(answer):  # it would count as true
        if inspect.iscoroutine(answer):
            answer.close()
        raise TypeError("has_feature returned an awaitable. It must return True or False.")
    return bool(answer)


def payload_failure(code: ErrorCode, lead: str, payload_error: PayloadError) -> ErrorInfo:
    faults = [f"{each['path']}: {each['message']}" for each in payload_error.errors[:3]]
    if len(payload_error.errors) > len(faults):
        faults.append(f"and {len(payload_error.errors) - len(faults)} more")
    return ErrorInfo(code, f"{lead}: {'; '.join(faults)}", details={"errors": payload_error.errors})
