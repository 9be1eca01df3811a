"""Test an agent by itself, with stubs in place of the agents behind it."""

from collections.abc import Callable, Mapping
from typing import Any, Self, Unpack

import attrs

from ._agents.protocol import AnyAgent
from ._dispatch.isolation import copy_containers
from ._dispatch.listener import Listener
from ._dispatch.request import Request
from ._hooks.rules import hookimpl
from ._router.router import Router
from ._router.sending import SendArguments
from ._values import checks
from ._values.enums import ErrorCode
from ._values.envelope import IntentEnvelope
from ._values.errors import ErrorInfo
from ._values.event import Event
from ._values.intents import ANY, IntentRef, Pattern
from ._values.response import AgentResponse, IntentError

__all__ = ["Harness"]


class Harness:
    """A router around the agents under test. It takes the router's keyword arguments.

    An agent's exception is raised into the test, and a follow-up that neither a stub nor one of
    these agents serves fails it. `emitted` lists the follow-ups' envelopes, and `published` the
    events, oldest first.
    """

    def __init__(self, *agents: AnyAgent, **router_arguments: Any) -> None:
        self._stubs = _Stubs()
        self.emitted: list[IntentEnvelope] = self._stubs.emitted
        self.published: list[Event] = self._stubs.published
        self.router = Router(agents, **router_arguments)
        self.router.add_plugin(self._stubs, name="intentrouter.testing")

    def stub(self, intent: IntentRef | str, answer: Any = None) -> None:
        """Answer the follow-ups that match an intent or pattern.

        `answer` is a payload, an `ErrorInfo`, an `AgentResponse`, or a function of the envelope
        that returns one of those.
        """
        if isinstance(answer, BaseException):
            raise TypeError("A stub fails with an ErrorInfo(code, message), not an exception.")
        if callable(answer):
            checks.synchronous("A stub", answer)
        self._stubs.answers[Pattern.parse(str(intent), ANY)] = answer

    def send(
        self, intent: IntentRef | str, payload: Any = None, **options: Unpack[SendArguments]
    ) -> AgentResponse:
        """As `Router.send`."""
        __tracebackhide__ = True
        return self._run(lambda: self.router.send(intent, payload, **options))

    def route(
        self, envelope: IntentEnvelope, *, services: Mapping[Any, Any] | None = None
    ) -> AgentResponse:
        """As `Router.route`."""
        __tracebackhide__ = True
        return self._run(lambda: self.router.route(envelope, services=services))

    def close(self) -> None:
        """Close the router, and raise what an `on_pause` or `on_stop` raised."""
        __tracebackhide__ = True
        registrations = list(self.router._registry.registrations.values())
        self.router.close()
        for registration in registrations:
            registration.raise_what_stopping_raised()

    def __enter__(self) -> Self:
        self.router.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(self, request: Callable[[], AgentResponse]) -> AgentResponse:
        __tracebackhide__ = True
        response = request()
        for failure in response.failures:
            error, stamp = failure.error, failure.metadata
            assert error is not None
            if error.exception is not None and not isinstance(error.exception, IntentError):
                if not self._stubs.gave(error):
                    raise error.exception
            elif stamp.request_id in self._stubs.unserved:
                raise AssertionError(
                    f"The follow-up {str(stamp.intent)!r} has no stub. "
                    f"Add one: harness.stub({str(stamp.intent)!r}, payload)"
                )
        return response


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
