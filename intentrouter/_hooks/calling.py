"""Calling plugins' hooks.

pluggy validates and orders them. They are called from here, because a failure has to name its
plugin, and must not keep the other plugins from their turn.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._current import outside_any_attempt
from .._dispatch.attempt import Attempt
from .._dispatch.request import Request
from .._logs import describe, log_exception, request_fields, router_log
from .._values.enums import ErrorCode
from .._values.errors import ErrorInfo, RequestAborted
from .._values.exception_groups import raise_if_propagated
from .._values.text import type_name

Arguments = Mapping[str, Any]

HOOK_FAULTS = (Exception, RequestAborted)


class Hook:
    """One plugin's implementation of one hook."""

    def __init__(
        self,
        plugin: str,
        name: str,
        function: Callable[..., Any],
        parameters: tuple[str, ...],
        keywords: tuple[str, ...],
        wrapper: bool,
    ) -> None:
        self.plugin = plugin
        self.name = name
        self.wrapper = wrapper
        self._function = function
        self._parameters = parameters
        self._keywords = keywords  # pluggy would leave these at their defaults

    def call(self, arguments: Arguments) -> Any:
        given = map(arguments.__getitem__, self._parameters)
        if self._keywords:
            return self._function(*given, **{name: arguments[name] for name in self._keywords})
        return self._function(*given)

    def raised(
        self, error: BaseException, request: Request, cause: ErrorInfo | None = None
    ) -> ErrorInfo:
        """Log what the hook raised and describe it, unless the host wants that type to pass."""
        settings = request.runtime.settings
        raise_if_propagated(error, settings.propagate)
        log_exception(router_log, f"{self} raised", error, request_fields(request.envelope))
        message = f"{self} raised {describe(error, settings.debug)}"
        return ErrorInfo(ErrorCode.PLUGIN_ERROR, message, cause=cause, exception=error)

    def returned(self, answer: object, wanted: str) -> ErrorInfo:
        message = f"{self} returned {type_name(answer)}. It must return {wanted}."
        return ErrorInfo(ErrorCode.PLUGIN_ERROR, message)

    def __str__(self) -> str:
        return f"{self.name} of plugin {self.plugin!r}"


class Hooks:
    """The hooks of a router's plugins at one moment, each kind in calling order."""

    def __init__(self, hooks: Sequence[Hook] = ()) -> None:
        def named(name: str) -> list[Hook]:
            return [hook for hook in hooks if hook.name == f"intentrouter_{name}"]

        self.before_admit = named("before_admit")
        self.admit = named("admit")
        self.after_admit = named("after_admit")
        self.route = named("route")
        self.admit_attempt = named("admit_attempt")
        self.handle = named("handle")
        self.attempted = named("attempted")
        self.retry = named("retry")
        self.late_outcome = named("late_outcome")
        self.routed = named("routed")
        self.forward = named("forward")
        self.state_changed = named("state_changed")
        self.check = named("check")
        self.shutdown = named("shutdown")


NO_HOOKS = Hooks()


def request_arguments(request: Request, response: object = None) -> Arguments:
    return {
        "request": request,
        "envelope": request.envelope,
        "is_root": request.emitter is None,
        "response": response,
    }


def attempt_arguments(attempt: Attempt, response: object = None) -> Arguments:
    return {
        "attempt": attempt,
        "request": attempt.request,
        "definition": attempt.binding.definition,
        "envelope": attempt.envelope,
        "response": response,
    }


def first_refusal(
    hooks: Sequence[Hook], arguments: Arguments, work: Request | Attempt
) -> ErrorInfo | None:
    """Ask each hook in turn, until one refuses the work or restores it."""
    for hook in hooks:
        try:
            verdict = hook.call(arguments)
        except HOOK_FAULTS as error:
            return hook.raised(error, arguments["request"])
        if isinstance(verdict, ErrorInfo):
            return verdict
        if work.recorded is not None:
            break
        if verdict is not None:
            return hook.returned(verdict, "None or an ErrorInfo")
    return None


def observe(hooks: Sequence[Hook], arguments: Arguments) -> None:
    """Tell each hook of a step in a request. One that raises is logged, and the others go on."""
    for hook in hooks:
        try:
            hook.call(arguments)
        except HOOK_FAULTS as error:
            hook.raised(error, arguments["request"])


def notify(
    hooks: Sequence[Hook],
    arguments: Arguments,
    take: Callable[[Any], None] | None = None,
    passing: tuple[type[BaseException], ...] = (),
) -> None:
    """As `observe`, but for any moment. `take` gets each answer.

    An exception of a `passing` type is raised once every hook has had its turn.
    """
    passed = []
    for hook in hooks:
        try:
            answer = outside_any_attempt(hook.call, arguments)
            if take is not None:
                take(answer)
        except passing as error:
            passed.append(error)
        except HOOK_FAULTS as error:
            log_exception(router_log, f"{hook} raised", error, {})
    if passed:
        raise passed[0]
