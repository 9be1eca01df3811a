"""The closed sets of names."""

from enum import StrEnum, auto
from typing import Self

from .text import did_you_mean, fold_key, quoted, type_name


class _Choice(StrEnum):
    """Is also built from its name, in any case."""

    @classmethod
    def _missing_(cls, value: object) -> Self:
        if not isinstance(value, str):
            raise TypeError(f"Expected a {cls.__name__} or its name, not {type_name(value)}.")
        for member in cls:
            if fold_key(member) == fold_key(value):
                return member
        hint = did_you_mean(value, (member.value for member in cls))
        raise ValueError(f"{quoted(value)} is not a {cls.__name__}.{hint}")


class RoutingStrategy(_Choice):
    """Which of an intent's candidates run, and whose response is the answer.

    A single agent under `direct` with no timeout gets the caller's payload itself, as a function
    would. Otherwise each attempt gets its own copy of the payload's containers, dataclasses and
    models. Other objects, such as an ORM's rows, are shared.

    A file or an iterator in the payload ends a fallback, since the first agent may have used it up.
    Send its contents instead, as bytes or a list.
    """

    DIRECT = auto()
    FALLBACK = auto()
    BROADCAST = auto()
    GATHER = auto()
    PARALLEL = auto()


class Effects(_Choice):
    """What serving an intent changes, and so whether the router may have it done again.

    - `NONE`: it changes nothing.
    - `REPEATABLE`: it does no harm if it runs twice, or if another agent runs in its place.
    - `ONCE`, the default: its work must not be done twice.

    The error of a `once` agent has `may_have_run` after an exception, a timeout, an answer that
    does not fit or a lost connection. So it has if the agent passes up a follow-up's failure, which
    says nothing of what the agent itself has done.

    A tie under `direct`, or a `parallel` race of several, is a `ROUTING_ERROR` if one of the agents
    is `once`. A `once` follow-up at any depth beneath a `none` agent or such a race is
    `UNAUTHORIZED`. Make that emitter `repeatable`. In a race, emit after it or give that very step
    an undo.
    """

    NONE = auto()
    REPEATABLE = auto()
    ONCE = auto()


MAY_REPEAT = frozenset({Effects.NONE, Effects.REPEATABLE})


def as_effects(value: Effects | str | None) -> Effects | None:
    return None if value is None else Effects(value)


class Priority(_Choice):
    """A request's urgency, for agents and hooks to read. The router has no queue to sort."""

    LOW = auto()
    NORMAL = auto()
    HIGH = auto()


class MessageRole(_Choice):
    """Who wrote a message in a conversation's history."""

    USER = auto()
    AGENT = auto()
    SYSTEM = auto()
    TOOL = auto()


class PermissionLevel(_Choice):
    """How much a permission allows, for hosts and hooks to read."""

    READ = auto()
    WRITE = auto()
    ADMIN = auto()


class ContextScope(_Choice):
    """How much of the context an agent sees, from least to most.

    Each adds to the one before it.

    - `NONE`: `priority`, `tags`, the headers, the request's own ids, and who sent it.
    - `CORRELATION_ONLY`: `correlation_id` and `causation_id`.
    - `NODE_AND_CORRELATION`: `node_id`.
    - `STUDIO_AND_NODE`: `studio_id` and `environment`.
    - `STANDARD`, the default: `tenant_id`, `project_id`, `user_id`, `session_id`, `history` and
      `baggage`.
    - `FULL`: the secrets in the baggage and the headers.
    """

    NONE = auto()
    CORRELATION_ONLY = auto()
    NODE_AND_CORRELATION = auto()
    STUDIO_AND_NODE = auto()
    STANDARD = auto()
    FULL = auto()


class AgentState(_Choice):
    """Where an agent is in its life.

    It takes calls while it is `READY`, `PROCESSING` or `WAITING`.

    - `INITIALIZING`: not started yet, or waiting for its checkpoint store.
    - `READY`: idle.
    - `PROCESSING`: a call is running.
    - `WAITING`: all its calls wait for follow-ups.
    - `SUSPENDED`: paused.
    - `TERMINATING`: being stopped.
    - `TERMINATED`: stopped for good.
    - `FAILED`: broken for good. It stays so after `on_stop`.
    """

    INITIALIZING = auto()
    READY = auto()
    PROCESSING = auto()
    WAITING = auto()
    SUSPENDED = auto()
    TERMINATING = auto()
    TERMINATED = auto()
    FAILED = auto()


class ShutdownReason(_Choice):
    """Why `on_stop` is called.

    - `SYSTEM_SHUTDOWN`: the router is closing.
    - `REQUESTED`: the agent was unregistered.
    - `PARENT_TERMINATED`: its parent was unregistered.
    - `TIMEOUT`: one of its calls is still running, so `on_pause` was skipped. If an agent has an
      `on_pause`, `close()` waits up to a second for a call that lost a race.
    - `ERROR`: it had failed.
    - `COMPLETED`, `RESOURCE_LIMIT`: for you to pass to `unregister`.
    """

    COMPLETED = auto()
    REQUESTED = auto()
    TIMEOUT = auto()
    RESOURCE_LIMIT = auto()
    ERROR = auto()
    SYSTEM_SHUTDOWN = auto()
    PARENT_TERMINATED = auto()


class ErrorCode(_Choice):
    """The failures that the router itself reports. Agents may use strings of their own.

    A follow-up's failure that its emitter does not catch becomes `FOLLOW_UP_FAILED`.
    `HOP_LIMIT_EXCEEDED`, `CANCELLED` and the agent's own `DEADLINE_EXCEEDED` pass up unchanged.

    An agent's own `asyncio.CancelledError` fails its attempt like any other exception. An exception
    inside an `ExceptionGroup` keeps its meaning.
    """

    CAPABILITY_NOT_FOUND = "CAPABILITY_NOT_FOUND"
    ROUTING_ERROR = "ROUTING_ERROR"
    VALIDATION_ERROR = "VALIDATION_ERROR"
    UNAUTHORIZED = "UNAUTHORIZED"
    LICENSE_REQUIRED = "LICENSE_REQUIRED"
    HOP_LIMIT_EXCEEDED = "HOP_LIMIT_EXCEEDED"
    AGENT_NOT_READY = "AGENT_NOT_READY"
    AGENT_BUSY = "AGENT_BUSY"
    AGENT_TIMEOUT = "AGENT_TIMEOUT"
    DEADLINE_EXCEEDED = "DEADLINE_EXCEEDED"
    CANCELLED = "CANCELLED"
    REJECTED = "REJECTED"
    SERVICE_ERROR = "SERVICE_ERROR"
    FOLLOW_UP_FAILED = "FOLLOW_UP_FAILED"
    INTERNAL_AGENT_ERROR = "INTERNAL_AGENT_ERROR"
    INVALID_RESPONSE = "INVALID_RESPONSE"
    PLUGIN_ERROR = "PLUGIN_ERROR"
    TRANSPORT_ERROR = "TRANSPORT_ERROR"
