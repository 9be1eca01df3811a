"""Why an attempt got no transaction, or why its work was not kept."""

import logging

from intentrouter import ErrorInfo
from intentrouter.plugin_kit import Attempt

log = logging.getLogger("intentrouter.transactions")

FAILED = "TRANSACTION_FAILED"
REFUSED = "TRANSACTION_REFUSED"

_IS_ASYNC = (
    "is async, and a transaction belongs to one thread. Make it a plain function, give it "
    'effects="none" if it changes nothing'
)


class BrokenError(Exception):
    """The transaction can only be rolled back. The message is the plugin's own, so safe to show."""


class WrongServiceError(TypeError):
    """A request brings something that no transaction can be opened on."""


def is_async(attempt: Attempt) -> ErrorInfo:
    return _refused(attempt, _IS_ASYNC)


def async_agent(agent: str, intent: str) -> str:
    return _refusal(agent, intent, _IS_ASYNC)


def on_another_thread(attempt: Attempt) -> ErrorInfo:
    return _refused(
        attempt,
        "would run on another thread than the transaction that is open above it, and so outside "
        "it. Call it from that thread, with a deadline in place of a timeout and with neither "
        'gather nor parallel. Or give it effects="none" if it changes nothing',
    )


def step_is_held(attempt: Attempt) -> ErrorInfo:
    return ErrorInfo(
        REFUSED,
        f"Agent {attempt.definition.name!r} cannot undo its step, whose transaction is still held "
        "by an agent that has timed out. Have that agent return when is_stopping() is true.",
        final=True,
    )


def _refused(attempt: Attempt, why: str) -> ErrorInfo:
    message = _refusal(attempt.definition.name, attempt.capability.intent, why)
    return ErrorInfo(REFUSED, message, final=True)


def _refusal(agent: str, intent: str, why: str) -> str:
    return f"Agent {agent!r} {why}, or add {intent!r} to the transactions' `exclude`."


def failed(attempt: Attempt, what: str, error: Exception) -> ErrorInfo:
    """A database's own message may quote rows, so it goes to the log alone."""
    agent = attempt.definition.name
    lead = f"The transaction of agent {agent!r} {what}"
    log.error("%s", lead, exc_info=error, extra={"agent": agent})
    why = error if isinstance(error, BrokenError) else f"{type(error).__name__}. See the log."
    return ErrorInfo(FAILED, f"{lead}: {why}", exception=error)
