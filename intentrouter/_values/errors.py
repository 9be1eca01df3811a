"""Failures as values, and the exceptions that the package raises."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import attrs

from . import checks
from .enums import ErrorCode
from .slots import fill
from .text import printable
from .value import Value

if TYPE_CHECKING:
    from .response import AgentResponse

_CODES = {code.value: code for code in ErrorCode}
_RETRYABLE = frozenset({ErrorCode.AGENT_BUSY, ErrorCode.AGENT_TIMEOUT})
_FINAL = frozenset(
    {
        ErrorCode.VALIDATION_ERROR,
        ErrorCode.UNAUTHORIZED,
        ErrorCode.HOP_LIMIT_EXCEEDED,
        ErrorCode.DEADLINE_EXCEEDED,
        ErrorCode.CANCELLED,
        ErrorCode.PLUGIN_ERROR,
    }
)

# Each attempt on a failing chain holds all the causes below it. A bound keeps the tree's size
# in proportion to its attempts; the links left out are still in `response.failures`.
_MAX_CAUSES = 8


@attrs.frozen(init=False, eq=False, repr=False)
class ErrorInfo(Value):
    """Why a request failed. `retryable` and `final` default to what is usual for the code."""

    code: ErrorCode | str
    message: str
    retryable: bool
    final: bool
    details: Mapping[str, Any]
    cause: "ErrorInfo | None"
    exception: BaseException | None = attrs.field(eq=False, repr=False)

    def __init__(
        self,
        code: ErrorCode | str,
        message: str,
        *,
        retryable: bool | None = None,
        final: bool | None = None,
        details: Mapping[str, Any] | None = None,
        cause: "ErrorInfo | None" = None,
        exception: BaseException | None = None,
    ) -> None:
        code = checks.name("An error's code", code)
        code = _CODES.get(code.upper(), code)
        retryable = checks.optional("retryable", retryable, bool)
        final = checks.optional("final", final, bool)
        fill(
            self,
            code=code,
            message=checks.instance("An error's message", message, str),
            retryable=code in _RETRYABLE if retryable is None else retryable,
            final=code in _FINAL if final is None else final,
            details=checks.mapping("details", details),
            cause=_bounded(checks.optional("cause", cause, ErrorInfo)),
            exception=checks.optional("exception", exception, BaseException),
        )

    def __str__(self) -> str:
        return f"{self.code}: {printable(self.message)}"

    def __reduce__(self) -> tuple[Any, ...]:
        # The exception stays in this process: it may hold secrets, or not pickle at all.
        rebuild = partial(
            ErrorInfo,
            retryable=self.retryable,
            final=self.final,
            details=self.details,
            cause=self.cause,
        )
        return rebuild, (self.code, self.message)


def _bounded(cause: ErrorInfo | None) -> ErrorInfo | None:
    """Keep the nearest causes and the first of all."""
    chain = []
    link = cause
    while link is not None:
        chain.append(link)
        link = link.cause
    if len(chain) <= _MAX_CAUSES:
        return cause
    shortened = chain[-1]
    for link in reversed(chain[: _MAX_CAUSES - 1]):
        shortened = attrs.evolve(link, cause=shortened)
    return shortened


class IntentRouterError(Exception):
    """The base of every exception that this package raises."""


class IntentError(IntentRouterError):
    """`unwrap()` was called on a failed response, which is in `response`."""

    def __init__(self, response: "AgentResponse") -> None:
        if not isinstance(getattr(response, "error", None), ErrorInfo):
            raise TypeError("IntentError takes a failed response. To fail, return an error(...).")
        super().__init__(response)
        self.response = response

    def __str__(self) -> str:
        return str(self.response.error)


class UnrecoverableError(IntentRouterError):
    """Raise it in an agent to mark the agent FAILED for good."""


class RegistrationError(IntentRouterError):
    """An agent cannot be registered, or no agent has the name given."""


class LifecycleError(IntentRouterError):
    """The router or the agent is in no state to do what was asked."""


class AgentInitializationError(LifecycleError):
    """An agent failed to start, on a strict router."""


class PluginError(IntentRouterError):
    """A plugin is not installed, or failed to load on a strict router."""


class ConfigError(IntentRouterError):
    """The configuration cannot be read, or has a wrong key or value."""


class WireError(IntentRouterError):
    """A message cannot be read or written. `path` or `line` says where, if known."""

    def __init__(self, reason: str, path: str | None = None, line: int | None = None) -> None:
        super().__init__(reason, path, line)
        self.reason = reason
        self.path = path
        self.line = line

    def __str__(self) -> str:
        where = self.path or (self.line and f"line {self.line}")
        return f"{where}: {self.reason}" if where else self.reason
