"""Calling plugins' hooks.

pluggy validates and orders them. They are called from here, because a failure has to name its
plugin, and each wrapper has to be given a whole response whatever the one inside it did.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import attrs

from .._logs import describe, log_exception, request_fields, router_log
from .._values import checks
from .._values.enums import ErrorCode
from .._values.envelope import IntentEnvelope, traced
from .._values.errors import ErrorInfo
from .._values.response import AgentResponse
from .._values.text import type_name
from .restamping import for_attempt, for_request
from .runtime import Settings
from .tree import Attempt, Request, outside_any_attempt

Arguments = Mapping[str, Any]
Wrapper = Generator[None, Any, Any]

_GO_ON: Any = object()

_MAX_NESTED_REQUESTS = 4
_TOO_NESTED = ErrorInfo(
    ErrorCode.HOP_LIMIT_EXCEEDED,
    f"Hooks have sent requests {_MAX_NESTED_REQUESTS} deep, each from inside the last. "
    "Make a hook that routes skip the intents that it sends itself.",
)

_open_requests: ContextVar[tuple[Request, ...]] = ContextVar("intentrouter_requests", default=())


class Hook(NamedTuple):
    """One plugin's implementation of one hook."""

    plugin: str
    name: str
    function: Callable[..., Any]
    parameters: tuple[str, ...]
    keywords: tuple[str, ...]  # pluggy would leave these at their defaults
    wrapper: bool

    def __call__(self, arguments: Arguments) -> Any:
        given = [arguments[name] for name in self.parameters]
        if self.keywords:
            return self.function(*given, **{name: arguments[name] for name in self.keywords})
        return self.function(*given)

    def __str__(self) -> str:
        return f"{self.name} of plugin {self.plugin!r}"


class Hooks:
    """The hooks of a router's plugins at one moment, each kind in calling order."""

    def __init__(self, settings: Settings, hooks: Sequence[Hook] = ()) -> None:
        def named(name: str) -> list[Hook]:
            return [hook for hook in hooks if hook.name == f"intentrouter_{name}"]

        self._settings = settings
        self._admit = named("admit")
        self._route = named("route")
        self._routed = named("routed")
        self._forward = named("forward")
        self.handle = named("handle")
        self.state_changed = named("state_changed")
        self.shutdown = named("shutdown")
        self.watch_routes = bool(self._admit or self._route or self._routed or self.handle)

    def admit(self, request: Request) -> ErrorInfo | None:
        """Let each hook change `route.envelope` in turn, or refuse it."""
        for hook in self._admit:
            try:
                verdict = hook(_arguments(request))
            except Exception as error:
                return self._raised(hook, error, request)
            if isinstance(verdict, ErrorInfo):
                return verdict
            if isinstance(verdict, IntentEnvelope) and verdict.intent == request.envelope.intent:
                _take_envelope(request, verdict)
            elif verdict is not None:
                return _misbehaved(hook, verdict)
        return None

    def around_route(self, request: Request, run: Callable[[], AgentResponse]) -> AgentResponse:
        return self._around(
            self._route, _arguments(request), request, run, partial(for_request, request)
        )

    def around_attempt(self, attempt: Attempt, run: Callable[[], AgentResponse]) -> AgentResponse:
        arguments = {"definition": attempt.registration.definition, "envelope": attempt.envelope}
        return self._around(
            self.handle, arguments, attempt.request, run, partial(for_attempt, attempt)
        )

    def _around(
        self,
        hooks: Sequence[Hook],
        arguments: Arguments,
        request: Request,
        run: Callable[[], AgentResponse],
        stamp: Callable[[AgentResponse, AgentResponse | None], AgentResponse],
    ) -> AgentResponse:
        """Go in through the hooks until one answers or `run` does, then out through the wrappers.

        `stamp(answer, inner)` makes a hook's answer this request's own.
        """
        entered: list[tuple[Hook, Wrapper]] = []

        def ask(
            hook: Hook, inner: AgentResponse | None, step: Callable[..., Any], *args: Any
        ) -> Any:
            try:
                answer = step(*args)
            except Exception as error:
                cause = inner.error if inner else None
                answer = AgentResponse.failure(self._raised(hook, error, request, cause))
            if answer is _GO_ON or (answer is inner and inner is not None):
                return answer
            if not isinstance(answer, AgentResponse):
                answer = AgentResponse.failure(_misbehaved(hook, answer))
            return stamp(answer, inner)

        try:
            for hook in hooks:
                response: AgentResponse = ask(hook, None, _enter, hook, arguments, entered)
                if response is not _GO_ON:
                    break
            else:
                response = run()
            while entered:
                hook, wrapper = entered.pop()
                response = ask(hook, response, _leave, wrapper, response)
        except BaseException as error:
            for _, wrapper in reversed(entered):
                with suppress(Exception, type(error)):  # they see it pass, but cannot stop it
                    wrapper.throw(error)
            raise
        return response

    def routed(self, request: Request, response: AgentResponse) -> None:
        for hook in self._routed:
            try:
                hook({**_arguments(request), "response": response})
            except Exception as error:
                self._raised(hook, error, request)

    def forwarded_headers(self, envelope: IntentEnvelope) -> Mapping[str, str]:
        headers: dict[str, str] = {}

        def add(answer: object) -> None:
            headers.update(checks.mapping("the headers that it returned", answer, of=str))

        self.notify(self._forward, {"envelope": envelope}, add)
        return headers

    def notify(
        self, hooks: Sequence[Hook], arguments: Arguments, take: Callable[[Any], None] | None = None
    ) -> None:
        """Call each observer. One that raises is logged, and the others go on."""
        for hook in hooks:
            try:
                answer = outside_any_attempt(hook.__call__, arguments)
                if take is not None:
                    take(answer)
            except Exception as error:
                log_exception(router_log, f"{hook} raised", error, {})

    def _raised(
        self, hook: Hook, error: Exception, request: Request, cause: ErrorInfo | None = None
    ) -> ErrorInfo:
        if isinstance(error, self._settings.propagate):
            raise error
        fields = request_fields(request.envelope.intent, request.metadata)
        log_exception(router_log, f"{hook} raised", error, fields)
        message = f"{hook} raised {describe(error, self._settings.debug)}"
        return ErrorInfo(ErrorCode.PLUGIN_ERROR, message, cause=cause, exception=error)


def run_hooks(request: Request, run: Callable[[], AgentResponse]) -> AgentResponse:
    """Run a route that hooks watch. What they send is a new request, so that needs a bound too."""
    if request.caller is not None:
        return outside_any_attempt(run)
    outer = _open_requests.get()
    # A task can outlive the request whose context variables it copied.
    unfinished = [each for each in outer if each.response is None]
    if len(unfinished) > _MAX_NESTED_REQUESTS:
        return request.refuse(_TOO_NESTED)
    try:
        _open_requests.set((*unfinished, request))
        return outside_any_attempt(run)
    finally:
        _open_requests.set(outer)


def _arguments(request: Request) -> Arguments:
    return {"envelope": request.envelope, "is_root": not request.is_follow_up}


def _take_envelope(request: Request, changed: IntentEnvelope) -> None:
    """An admit hook may change anything but where the request comes from."""
    old, metadata = request.metadata, traced(changed.metadata)
    if request.is_follow_up and metadata is not old:
        metadata = attrs.evolve(
            metadata,
            correlation_id=old.correlation_id,
            causation_id=old.causation_id,
            source=old.source,
        )
    path = request.envelope.routing_metadata
    request.envelope = attrs.evolve(changed, metadata=metadata, routing_metadata=path)
    request.metadata = metadata


def _enter(hook: Hook, arguments: Arguments, entered: list[tuple[Hook, Wrapper]]) -> Any:
    answer = hook(arguments)
    if not hook.wrapper:
        return _GO_ON if answer is None else answer
    try:
        next(answer)
    except StopIteration as stop:
        return stop.value
    entered.append((hook, answer))
    return _GO_ON


def _leave(wrapper: Wrapper, response: AgentResponse) -> Any:
    try:
        wrapper.send(response)
    except StopIteration as stop:
        return stop.value
    wrapper.close()
    raise RuntimeError("A wrapper hook must yield only once.")


def _misbehaved(hook: Hook, answer: object) -> ErrorInfo:
    if hook.name == "intentrouter_admit":
        wanted = "None, an ErrorInfo, or an envelope for the same intent"
    else:
        wanted = "a response, as in `return (yield)`" if hook.wrapper else "a response or None"
    message = f"{hook} returned {type_name(answer)}. It must return {wanted}."
    return ErrorInfo(ErrorCode.PLUGIN_ERROR, message)
