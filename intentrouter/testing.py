"""Test an agent by itself, with stubs in place of the agents behind it."""

from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar, overload

import attrs

from ._agents.protocol import AnyAgent
from ._dispatch.isolation import copy_containers
from ._dispatch.listener import Listener
from ._dispatch.rejections import rejection
from ._dispatch.request import Request
from ._dispatch.unfit import payload_failure
from ._hooks.rules import hookimpl
from ._payloads.faults import PayloadError
from ._router.router import Router
from ._router.sending import Sender
from ._values import checks
from ._values.contracts import Contract, Name
from ._values.enums import ErrorCode
from ._values.envelope import IntentEnvelope
from ._values.errors import ErrorInfo
from ._values.event import Event
from ._values.intents import ANY, IntentRef, Pattern, policy_text
from ._values.response import AgentResponse, IntentError
from ._values.text import type_name

__all__ = ["Harness"]

P = TypeVar("P")
R = TypeVar("R")


class Harness(Sender):
    """A router around the agents under test. It takes the router's keyword arguments.

    A name in an agent's place loads the installed plugin of that name. An agent's exception is
    raised into the test, and a follow-up that neither a stub nor one of these agents serves fails
    it. `emitted` lists the follow-ups' envelopes, and `published` the events, oldest first.

    `router` is the router itself.
    """

    def __init__(self, *agents: AnyAgent | str, **router_arguments: Any) -> None:
        self._stubs = _Stubs()
        self.emitted: list[IntentEnvelope] = self._stubs.emitted
        self.published: list[Event] = self._stubs.published
        self.router = Router(
            [each for each in agents if not isinstance(each, str)], **router_arguments
        )
        self._runtime, self._registry = self.router._runtime, self.router._registry
        if names := [each for each in agents if isinstance(each, str)]:
            self.router.load_plugins(names)
        self.router.add_plugin(self._stubs, name="intentrouter.testing")

    @overload
    def stub(
        self,
        intent: Contract[P, R],
        answer: R | ErrorInfo | Exception | type[Exception] | Callable[[P], R | ErrorInfo] = ...,
    ) -> None: ...
    @overload
    def stub(self, intent: IntentRef | str, answer: Any = None) -> None: ...
    def stub(self, intent: Name, answer: Any = None) -> None:
        """Answer the follow-ups that match an intent, a pattern or a contract.

        `answer` is a payload, an `ErrorInfo`, an `AgentResponse`, or a function of the envelope
        that returns one of those. For a contract, the function takes the payload, and may raise
        what the contract lists; `answer` may be such an exception too.

        A contract's types are checked.
        """
        if callable(answer):
            checks.synchronous("A stub", answer)
        if isinstance(intent, Contract):
            answer = self._typed_stub(intent, answer)
        elif isinstance(answer, BaseException):
            raise TypeError("A stub fails with an ErrorInfo(code, message), not an exception.")
        self._stubs.answers[Pattern.parse(policy_text("A stub's intent", intent), ANY)] = answer

    def _typed_stub(self, contract: Contract[Any, Any], answer: Any) -> Callable[..., Any]:
        builders = self._runtime.table.builders(contract)
        if isinstance(answer, type) and issubclass(answer, BaseException):
            answer = answer()  # as `raise` does
        if isinstance(answer, BaseException) and not isinstance(answer, contract.raises):
            raise TypeError(f"{str(contract)!r} does not list {type_name(answer)} in its raises.")
        if not (callable(answer) or isinstance(answer, Exception | ErrorInfo | AgentResponse)):
            try:
                builders.output(answer)
            except PayloadError as error:
                lead = f"The stub does not fit {str(contract)!r}"
                raise TypeError(
                    payload_failure(ErrorCode.INVALID_RESPONSE, lead, error).message
                ) from None

        def serve(envelope: IntentEnvelope) -> Any:
            try:
                payload = builders.input(envelope.payload)
            except PayloadError as error:
                lead = f"The payload does not fit {str(contract)!r}"
                return payload_failure(ErrorCode.VALIDATION_ERROR, lead, error)
            try:
                if isinstance(answer, Exception):
                    raise answer
                return answer(payload) if callable(answer) else copy_containers(answer)
            except contract.raises as error:
                return rejection(error, self.router.converter)

        return serve

    def route(
        self, envelope: IntentEnvelope, *, services: Mapping[Any, Any] | None = None
    ) -> AgentResponse:
        """As `Router.route`."""
        __tracebackhide__ = True
        response = self.router.route(envelope, services=services)
        for failure in response.failures:
            error, stamp = failure.error, failure.metadata
            assert error is not None
            is_answer = error.code in (ErrorCode.REJECTED, ErrorCode.FOLLOW_UP_FAILED)
            if error.exception is not None and not isinstance(error.exception, IntentError):
                if not (is_answer or self._stubs.gave(error)):
                    raise error.exception
            elif stamp.request_id in self._stubs.unserved:
                raise AssertionError(
                    f"The follow-up {str(stamp.intent)!r} has no stub. "
                    f"Add one: harness.stub({str(stamp.intent)!r}, payload)"
                )
        return response

    def _start_for_a_request(self) -> ErrorInfo | None:
        return self.router._start_for_a_request()

    def close(self) -> None:
        """Close the router, and raise what an `on_pause` or `on_stop` raised."""
        __tracebackhide__ = True
        registrations = list(self._registry.registrations.values())
        self.router.close()
        for registration in registrations:
            registration.raise_what_stopping_raised()

    def __enter__(self) -> Self:
        self.router.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Stubs:
    def __init__(self) -> None:
        self.answers: dict[Pattern, Any] = {}
        self.emitted: list[IntentEnvelope] = []
        self.published: list[Event] = []
        self.unserved: set[str] = set()
        self._errors: list[ErrorInfo | None] = []

    def gave(self, error: ErrorInfo) -> bool:
        return any(error is each for each in self._errors)

    @hookimpl(tryfirst=True)
    def intentrouter_before_admit(self, request: Request) -> None:
        if request.reader is None:
            Listener(self.published.append)._attach(request)

    @hookimpl(tryfirst=True)
    def intentrouter_admit(self, envelope: IntentEnvelope, is_root: bool) -> None:
        if not is_root:
            self.emitted.append(attrs.evolve(envelope, payload=copy_containers(envelope.payload)))

    @hookimpl(trylast=True)
    def intentrouter_route(self, envelope: IntentEnvelope, is_root: bool) -> AgentResponse | None:
        matching = [pattern for pattern in self.answers if pattern.matches(envelope.intent)]
        if is_root or not matching:
            return None
        answer = self.answers[min(matching, key=lambda pattern: pattern.vagueness)]
        # A copy, since the agent may edit what it gets.
        answer = answer(envelope) if callable(answer) else copy_containers(answer)
        if isinstance(answer, ErrorInfo):
            answer = AgentResponse.failure(answer)
        response = answer if isinstance(answer, AgentResponse) else AgentResponse.success(answer)
        self._errors.append(response.error)
        return response

    @hookimpl
    def intentrouter_routed(
        self, envelope: IntentEnvelope, response: AgentResponse, is_root: bool
    ) -> None:
        error = response.error
        if is_root or error is None or response.attempts or self.gave(error):
            return
        if error.code is ErrorCode.CAPABILITY_NOT_FOUND:
            self.unserved.add(envelope.metadata.request_id)
