"""An agent's states: which may follow which, and what to tell a caller who meets one."""

from .._values.enums import AgentState

INITIALIZING, READY, PROCESSING, WAITING, SUSPENDED, TERMINATING, TERMINATED, FAILED = AgentState

TRANSITIONS: dict[AgentState, set[AgentState]] = {
    INITIALIZING: {READY, FAILED, TERMINATING},
    READY: {PROCESSING, SUSPENDED, TERMINATING},
    PROCESSING: {READY, WAITING, FAILED, TERMINATING},
    WAITING: {PROCESSING, READY, TERMINATING},
    SUSPENDED: {READY, FAILED, TERMINATING},
    TERMINATING: {TERMINATED},
    TERMINATED: set(),
    FAILED: set(),
}

_REMEDIES = {
    INITIALIZING: "has not started yet. Start its router first, or call router.route().",
    SUSPENDED: "is paused. Call router.resume({name!r}).",
    FAILED: "has failed for good: {fault}",
    TERMINATING: "is stopping.",
    TERMINATED: "has stopped.",
}


def why_not_ready(name: str, state: AgentState, fault: str) -> str:
    if state is INITIALIZING and fault:
        return f"Agent {name!r} starts once its store is back: {fault}"
    return f"Agent {name!r} {_REMEDIES[state].format(name=name, fault=fault)}"
