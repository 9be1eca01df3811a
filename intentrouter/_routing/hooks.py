"""Calling plugins' hooks.

pluggy validates and orders them. They are called from here, because a failure has to name its
plugin, and each wrapper has to be given a whole response whatever the one inside it did.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import attrs

from .._agents.calls import Call, Route, current_call
from .._agents.host import Settings
from .._agents.logs import describe, log_exception, request_fields, router_log
from .._values.enums import ErrorCode
from .._values.envelope import IntentEnvelope, traced
from .._values.errors import ErrorInfo
from .._values.mappings import EMPTY, read_only
from .._values.response import UNSTAMPED, AgentResponse
from .._values.text import type_name

Arguments = Mapping[str, Any]


class Hook(NamedTuple):
    """One plugin's implementation of one hook."""

    plugin: str
    name: str
    function: Callable[..., Any]
    parameters: tuple[str, ...]
    wrapper: bool

    def __call__(self, arguments: Arguments) -> Any:
        return self.function(*[arguments[name] for name in self.parameters])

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
        self.watch_routes = bool(self._admit or self._route or self._routed)

    def admit(self, route: Route) -> ErrorInfo | None:
        """Let each hook change `route.envelope` in turn, or refuse it."""
        for hook in self._admit:
            try:
                verdict = hook(_arguments(route))
            except Exception as error:
                return self._raised(hook, error, route)
            if isinstance(verdict, ErrorInfo):
                return verdict
            if isinstance(verdict, IntentEnvelope) and verdict.intent == route.envelope.intent:
                route.metadata = traced(verdict.metadata)
                route.envelope = verdict
                if route.metadata is not verdict.metadata:
                    route.envelope = attrs.evolve(verdict, metadata=route.metadata)
            elif verdict is not None:
                return _misbehaved(
                    hook, verdict, "None, an ErrorInfo, or an envelope for the same intent"
                )
        return None

    def around_route(self, route: Route, run: Callable[[], AgentResponse]) -> AgentResponse:
        def own(answer: AgentResponse) -> AgentResponse:
            if _was_made_for(route, answer):
                if not route.attempts:  # another router did the work
                    route.budget.charge(answer)
                    route.attempts = answer.attempts
                return answer
            usage = answer.usage if answer.metadata is UNSTAMPED else None
            stamp = attrs.evolve(UNSTAMPED, extra=answer.metadata.extra)
            bare = AgentResponse(
                payload=answer.payload, error=answer.error, usage=usage, metadata=stamp
            )
            return route.answer(bare, route.attempts)

        return self._around(self._route, _arguments(route), route, run, own)

    def around_call(self, call: Call, run: Callable[[], AgentResponse]) -> AgentResponse:
        def own(answer: AgentResponse) -> AgentResponse:
            usage = answer.usage
            if answer.metadata is not UNSTAMPED and not _was_made_for(call.route, answer):
                usage = None
            if usage is None and call.response is not None:
                usage = call.response.usage  # the agent's tokens are spent, whoever answers
            call.extra = read_only({**call.extra, **answer.metadata.extra})
            return call.finish(answer.payload, answer.error, usage)

        envelope = call.envelope
        if envelope.metadata is not call.route.metadata:
            envelope = attrs.evolve(envelope, metadata=call.route.metadata)
        arguments = {"definition": call.member.definition, "envelope": envelope}
        return self._around(self.handle, arguments, call.route, run, own)

    def _around(
        self,
        hooks: Sequence[Hook],
        arguments: Arguments,
        route: Route,
        run: Callable[[], AgentResponse],
        own: Callable[[AgentResponse], AgentResponse],
    ) -> AgentResponse:
        """Run the first hook around the rest. `own` stamps a response that a hook gave."""
        if not hooks:
            return run()
        hook, inner, passing = hooks[0], None, None

        def rest() -> AgentResponse:
            nonlocal inner, passing
            try:
                inner = self._around(hooks[1:], arguments, route, run, own)
            except BaseException as error:
                passing = error
                raise
            return inner

        try:
            answer = _drive(hook(arguments), rest) if hook.wrapper else hook(arguments)
        except Exception as error:
            if error is passing:
                raise
            answer = AgentResponse.failure(self._raised(hook, error, route))
        if answer is None and not hook.wrapper:
            return rest()
        if not isinstance(answer, AgentResponse):
            wanted = "a response, as in `return (yield)`" if hook.wrapper else "a response or None"
            answer = AgentResponse.failure(_misbehaved(hook, answer, wanted))
        return answer if answer is inner else own(answer)

    def routed(self, route: Route, response: AgentResponse) -> None:
        for hook in self._routed:
            try:
                hook({**_arguments(route), "response": response})
            except Exception as error:
                self._raised(hook, error, route)

    def forwarded_headers(self, envelope: IntentEnvelope) -> Mapping[str, str]:
        answers = self.notify(self._forward, {"envelope": envelope})
        return {key: value for answer in answers for key, value in (answer or EMPTY).items()}

    def notify(self, hooks: Sequence[Hook], arguments: Arguments) -> list[Any]:
        """Call each observer. One that raises is logged, and the others go on."""
        answers = []
        outside = current_call.set(None)
        try:
            for hook in hooks:
                try:
                    answers.append(hook(arguments))
                except Exception as error:
                    log_exception(router_log, f"{hook} raised", error, {})
        finally:
            current_call.reset(outside)
        return answers

    def _raised(self, hook: Hook, error: Exception, route: Route) -> ErrorInfo:
        if isinstance(error, self._settings.propagate):
            raise error
        fields = request_fields(route.envelope.intent, route.metadata)
        log_exception(router_log, f"{hook} raised", error, fields)
        message = f"{hook} raised {describe(error, self._settings.debug)}"
        return ErrorInfo(ErrorCode.PLUGIN_ERROR, message, exception=error)


def _arguments(route: Route) -> Arguments:
    return {"envelope": route.envelope, "is_root": not route.is_follow_up}


def _drive(wrapper: Generator[None, Any, Any], inside: Callable[[], AgentResponse]) -> Any:
    """Run `inside` at the wrapper's `yield`, and return what the wrapper returns."""
    try:
        next(wrapper)
        try:
            response = inside()
        except BaseException as error:
            wrapper.throw(error)
        else:
            wrapper.send(response)
    except StopIteration as stop:
        return stop.value
    wrapper.close()
    raise RuntimeError("A wrapper hook must yield only once.")


def _was_made_for(route: Route, answer: AgentResponse) -> bool:
    stamp, ids = answer.metadata, route.metadata
    return (
        (stamp.request_id, stamp.trace_id) == (ids.request_id, ids.trace_id)
        and stamp.started_at is not None
        # The same envelope may have been routed before, with the same ids.
        and stamp.started_at >= datetime.fromtimestamp(route.started_on_clock, UTC)
    )


def _misbehaved(hook: Hook, answer: object, wanted: str) -> ErrorInfo:
    message = f"{hook} returned {type_name(answer)}. It must return {wanted}."
    return ErrorInfo(ErrorCode.PLUGIN_ERROR, message)
