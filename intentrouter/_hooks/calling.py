"""Calling plugins' hooks.

pluggy validates and orders them. They are called from here, because a failure has to name its
plugin, and must not keep the other plugins from their turn.

An outer wrapper must also get a response, whatever an inner one did.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pluggy

from .._current import outside_any_attempt
from .._logs import describe, log_exception, request_fields, router_log
from .._values.enums import ErrorCode
from .._values.errors import ErrorInfo, RequestAborted
from .._values.exception_groups import raise_if_propagated
from .._values.settings import Settings
from .._values.text import type_name
from . import views

Arguments = Mapping[str, Any]

HOOK_FAULTS = (Exception, RequestAborted)


class Hook:
    """One plugin's implementation of one hook."""

    def __init__(
        self, name: str, given: pluggy.HookImpl, keywords: tuple[str, ...], settings: Settings
    ) -> None:
        self.name = name
        self.plugin = given.plugin_name
        self.wrapper = given.wrapper
        self.settings = settings
        self._function: Callable[..., Any] = given.function
        self._parameters = given.argnames
        self._keywords = keywords  # pluggy would leave these at their defaults

    def call(self, arguments: Arguments) -> Any:
        given = map(arguments.__getitem__, self._parameters)
        if self._keywords:
            return self._function(*given, **{name: arguments[name] for name in self._keywords})
        return self._function(*given)

    def raised(
        self, error: BaseException, arguments: Arguments, cause: ErrorInfo | None = None
    ) -> ErrorInfo:
        """Log what a routing hook raised and describe it, unless the host wants it to pass."""
        raise_if_propagated(error, self.settings.propagate)
        log_exception(router_log, f"{self} raised", error, request_fields(arguments["envelope"]))
        message = f"{self} raised {describe(error, self.settings.debug)}"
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
        self.before_undo = named("before_undo")
        self.attempted = named("attempted")
        self.retry = named("retry")
        self.late_outcome = named("late_outcome")
        self.routed = named("routed")
        self.defer = named("defer")
        self.forward = named("forward")
        self.state_changed = named("state_changed")
        self.started = named("started")
        self.check = named("check")
        self.shutdown = named("shutdown")


NO_HOOKS = Hooks()


def first_refusal(
    hooks: Sequence[Hook], arguments: Arguments, work: views.Request | views.Attempt
) -> ErrorInfo | None:
    """Ask each hook in turn, until one refuses the work or restores it."""
    for hook in hooks:
        try:
            verdict = hook.call(arguments)
        except HOOK_FAULTS as error:
            return hook.raised(error, arguments)
        if isinstance(verdict, ErrorInfo):
            return verdict
        if work.restored:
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
            hook.raised(error, arguments)


def notify(
    hooks: Sequence[Hook], arguments: Arguments, take: Callable[[Any], None] | None = None
) -> None:
    """As `observe`, but for any moment. `take` gets each answer.

    An exception of a `propagate` type is raised once every hook has had its turn.
    """
    passed = []
    for hook in hooks:
        try:
            answer = outside_any_attempt(hook.call, arguments)
            if take is not None:
                take(answer)
        except hook.settings.propagate as error:
            passed.append(error)
        except HOOK_FAULTS as error:
            log_exception(router_log, f"{hook} raised", error, {})
    if passed:
        raise passed[0]
