"""`send`, `call` and `notify`, which a router and a harness have alike."""

from collections.abc import Mapping
from typing import Any, TypeVar, Unpack, overload

from .._dispatch.pipeline import current_caller
from .._dispatch.rejections import exception_for
from .._dispatch.services import check_service
from .._dispatch.topics import checked_news, is_deferred
from .._hosting.registry import Registry
from .._hosting.runtime import Runtime
from .._values.contracts import Call, Contract, Name, News, called
from .._values.envelope import IntentEnvelope
from .._values.errors import ErrorInfo
from .._values.intents import IntentRef, as_intent
from .._values.mappings import EMPTY
from .._values.request import IntentContext, RoutingArguments, routing_options
from .._values.response import AgentResponse
from .._values.text import type_name

P = TypeVar("P")
R = TypeVar("R")


class SendArguments(RoutingArguments, total=False):
    context: IntentContext | None
    services: Mapping[Any, Any] | None
    headers: Mapping[str, str] | None
    correlation_id: str | None


class Sender:
    _runtime: Runtime
    _registry: Registry

    def route(
        self, envelope: IntentEnvelope, *, services: Mapping[Any, Any] | None = None
    ) -> AgentResponse:
        raise NotImplementedError

    def _start_for_a_request(self) -> ErrorInfo | None:
        raise NotImplementedError

    @overload
    def send(
        self, intent: Contract[None, R], payload: None = None, **options: Unpack[SendArguments]
    ) -> AgentResponse[R]: ...
    @overload
    def send(
        self, intent: Contract[P, R], payload: P, **options: Unpack[SendArguments]
    ) -> AgentResponse[R]: ...
    @overload
    def send(
        self, intent: IntentRef | str, payload: Any = None, **options: Unpack[SendArguments]
    ) -> AgentResponse: ...
    def send(
        self, intent: Name, payload: Any = None, **options: Unpack[SendArguments]
    ) -> AgentResponse:
        """Create an envelope and route it.

        The options are `context`, `services`, `headers`, `correlation_id`, `strategy`,
        `target_agent`, `fallback_agents`, `timeout` and `deadline`.
        """
        __tracebackhide__ = True
        services = options.get("services")
        return self.route(new_envelope(intent, payload, options), services=services)

    @overload
    def call(
        self, intent: Call[None, R], payload: None = None, **options: Unpack[SendArguments]
    ) -> R: ...
    @overload
    def call(self, intent: Call[P, R], payload: P, **options: Unpack[SendArguments]) -> R: ...
    @overload
    def call(
        self, intent: IntentRef | str, payload: Any = None, **options: Unpack[SendArguments]
    ) -> Any: ...
    def call(self, intent: Name, payload: Any = None, **options: Unpack[SendArguments]) -> Any:
        """The result. A failure raises what the contract lists in `raises`, or `IntentError`."""
        __tracebackhide__ = True
        return result_of(self._runtime, intent, self.send(called(intent), payload, **options))

    @overload
    def notify(
        self, topic: News[None], payload: None = None, **options: Unpack[SendArguments]
    ) -> None: ...
    @overload
    def notify(self, topic: News[P], payload: P, **options: Unpack[SendArguments]) -> None: ...
    def notify(
        self, topic: News[Any], payload: Any = None, **options: Unpack[SendArguments]
    ) -> None:
        """Give each subscriber its turn, and then raise `IntentError` if any has failed."""
        __tracebackhide__ = True
        # What a plugin takes for later does not pass through `route`, which starts the agents.
        if not self._registry.started and (failure := self._start_for_a_request()):
            AgentResponse.failure(failure).unwrap()
        services = options.get("services")
        if envelope := news_for_now(self._runtime, topic, payload, options):
            self.route(envelope, services=services).unwrap()


def new_envelope(intent: Name, payload: Any, options: SendArguments) -> IntentEnvelope:
    """It uses `options` up."""
    options.pop("services", None)
    return IntentEnvelope.create(
        intent,
        payload,
        context=options.pop("context", None),
        headers=options.pop("headers", None),
        correlation_id=options.pop("correlation_id", None),
        routing=routing_options(options, SendArguments),
    )


def news_for_now(
    runtime: Runtime, topic: News[Any], payload: Any, options: SendArguments
) -> IntentEnvelope | None:
    """The notification's envelope, unless a plugin has taken it for later."""
    services = checked_services(options.get("services"))
    envelope = new_envelope(topic, checked_news(runtime, topic, payload), options)
    return None if is_deferred(runtime, envelope, services, current_caller(runtime)) else envelope


def result_of(runtime: Runtime, intent: Name, response: AgentResponse) -> Any:
    __tracebackhide__ = True
    if response.error is not None:
        raise exception_for(response, as_intent(intent).contract, runtime.settings.converter)
    return response.payload


def checked_services(services: object) -> Mapping[Any, Any]:
    if services is not None and not isinstance(services, Mapping):
        raise TypeError(f"services must be a mapping, not {type_name(services)}.")
    if not services:
        return EMPTY
    for key, value in services.items():
        check_service(key, value)
    return services
