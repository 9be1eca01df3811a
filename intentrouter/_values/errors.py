"""Failures as values, and the exceptions that the package raises."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import attrs
from attrs import field

from . import checks
from .enums import ErrorCode
from .mappings import EMPTY, read_only
from .text import printable
from .validators import is_a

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
        ErrorCode.REJECTED,
    }
)

# Each attempt on a failing chain holds all the causes below it. A bound keeps the tree's size
# in proportion to its attempts; the links left out are still in `response.failures`.
_MAX_CAUSES = 8


def _code(value: ErrorCode | str) -> ErrorCode | str:
    code = checks.name("An error's code", value)
    return _CODES.get(code.upper(), code)


def _message(value: str) -> str:
    return checks.instance("An error's message", value, str)


def _flag_or_usual(value: bool | None) -> Any:
    """Lets None through, for `__attrs_post_init__` to replace."""
    return value


def _details(value: Mapping[str, Any] | None) -> Mapping[str, Any]:
    return checks.mapping("details", value)


def _cause(value: "ErrorInfo | None") -> "ErrorInfo | None":
    """Keep the nearest causes and the first of all."""
    chain = list(causes(checks.optional("cause", value, ErrorInfo)))
    if len(chain) <= _MAX_CAUSES:
        return value
    shortened = chain[-1]
    for link in reversed(chain[: _MAX_CAUSES - 1]):
        shortened = attrs.evolve(link, cause=shortened)
    return shortened


_FLAG = is_a(bool, or_none=True)
_EXCEPTION = is_a(BaseException, or_none=True)


@attrs.frozen
class ErrorInfo:
    """Why a request failed. `retryable` and `final` default to what is usual for the code.

    With `may_have_run`, work that must not be done twice may stand, so it is not retryable.
    If it would have been, `details["transient"]` is true.

    A chain of causes keeps the seven nearest and the original.
    """

    code: ErrorCode | str = field(converter=_code)
    message: str = field(converter=_message)
    retryable: bool = field(default=None, kw_only=True, converter=_flag_or_usual, validator=_FLAG)
    final: bool = field(default=None, kw_only=True, converter=_flag_or_usual, validator=_FLAG)
    may_have_run: bool = field(default=False, kw_only=True, validator=is_a(bool))
    details: Mapping[str, Any] = field(default=EMPTY, kw_only=True, converter=_details)
    cause: "ErrorInfo | None" = field(default=None, kw_only=True, converter=_cause)
    exception: BaseException | None = field(
        default=None, kw_only=True, eq=False, repr=False, validator=_EXCEPTION
    )

    def __attrs_post_init__(self) -> None:
        if self.retryable is None:
            object.__setattr__(self, "retryable", self.code in _RETRYABLE)
        if self.retryable and self.may_have_run:
            object.__setattr__(self, "retryable", False)
            object.__setattr__(self, "details", read_only({**self.details, "transient": True}))
        if self.final is None:
            object.__setattr__(self, "final", self.code in _FINAL)

    def __str__(self) -> str:
        return f"{self.code}: {printable(self.message)}"

    def __reduce__(self) -> tuple[Any, ...]:
        # The exception stays in this process: it may hold secrets, or not pickle at all.
        rebuild = partial(
            ErrorInfo,
            retryable=self.retryable,
            final=self.final,
            may_have_run=self.may_have_run,
            details=self.details,
            cause=self.cause,
        )
        return rebuild, (self.code, self.message)


def causes(error: ErrorInfo | None) -> Iterator[ErrorInfo]:
    """The error, its cause, and so on."""
    while error is not None:
        yield error
        error = error.cause


class RequestAborted(BaseException):
    """The whole request has been ended, with `error`. `emit_intent` raises it: let it pass.

    Like `KeyboardInterrupt` it is no `Exception`, so that `except Exception` does not stop it.
    """

    def __init__(self, error: ErrorInfo) -> None:
        super().__init__(checks.instance("error", error, ErrorInfo))
        self.error = error


class IntentRouterError(Exception):
    """The base of every exception that this package raises."""


class UnrecoverableError(IntentRouterError):
    """Raise it in an agent to mark the agent FAILED for good."""


class RegistrationError(IntentRouterError):
    """An agent cannot be registered, or no agent has the name given."""


class LifecycleError(IntentRouterError):
    """The router or the agent is in no state to do what was asked."""


class AgentInitializationError(LifecycleError):
    """An agent failed to start. Raised by `on_start`, its text is shown."""


class PluginError(IntentRouterError):
    """A plugin is not installed, or failed to load."""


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
