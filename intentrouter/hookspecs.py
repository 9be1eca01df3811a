"""The hooks that a plugin can implement. Mark each with `@hookimpl`.

An implementation takes any of its hook's arguments, by name. Hooks run in pluggy's order: the
plugin added last goes first, unless `tryfirst` or `trylast` says otherwise.

A wrapper may return before its `yield`. It sees a `KeyboardInterrupt` or a `propagate` type pass,
but cannot stop it.

A request that a hook sends meets the hooks too. More than four of those inside one another fail
with `HOP_LIMIT_EXCEEDED`.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import pluggy

from ._agents.protocol import AnyAgent
from ._hooks.views import Attempt, Request
from ._values.definition import AgentDefinition
from ._values.enums import AgentState
from ._values.envelope import IntentEnvelope
from ._values.errors import ErrorInfo
from ._values.problem import Problem
from ._values.response import AgentResponse

__all__ = [
    "intentrouter_admit",
    "intentrouter_admit_attempt",
    "intentrouter_after_admit",
    "intentrouter_agents",
    "intentrouter_attempted",
    "intentrouter_before_admit",
    "intentrouter_before_undo",
    "intentrouter_check",
    "intentrouter_defer",
    "intentrouter_forward",
    "intentrouter_handle",
    "intentrouter_late_outcome",
    "intentrouter_retry",
    "intentrouter_route",
    "intentrouter_routed",
    "intentrouter_setup",
    "intentrouter_shutdown",
    "intentrouter_started",
    "intentrouter_state_changed",
]

Router: TypeAlias = Any  # `intentrouter.Router`, which imports this module

_hookspec = pluggy.HookspecMarker("intentrouter")


@_hookspec
def intentrouter_agents(config: Mapping[str, Any], router: Router) -> Iterable[AnyAgent] | None:
    """Return the plugin's agents. It is called once for each router, so make new instances."""


@_hookspec
def intentrouter_setup(router: Router, config: Mapping[str, Any]) -> None:
    """Set the plugin up for one router. `config` is the plugin's own table, or empty.

    `router.plugin_config` tells an empty table from none. A host gets hold of an object that is
    added here with `router.find_plugin(cls)`.

    This is the place for `router.add_plugin`, `router.provide` and `router.add_default_route`.
    """


@_hookspec
def intentrouter_started(router: Router) -> None:
    """The agents have started. Raise `ConfigError` for a setting that does not fit them.

    A plugin that is added later is not told.
    """


@_hookspec
def intentrouter_check(router: Router) -> Iterable[Problem] | None:
    """Return the faults that `router.check()` should list for this plugin."""


@_hookspec
def intentrouter_before_admit(
    envelope: IntentEnvelope, is_root: bool, request: Request
) -> ErrorInfo | None:
    """Refuse or restore a request before any admit hook sees it."""


@_hookspec
def intentrouter_admit(
    envelope: IntentEnvelope, is_root: bool, request: Request
) -> IntentEnvelope | ErrorInfo | None:
    """Return None, a changed envelope for the same intent, or an `ErrorInfo` to refuse it.

    Every implementation is asked in turn, before any cache can answer, so authorise here.
    `is_root` is false for the follow-ups of this router's agents.

    A follow-up keeps its correlation, causation and call chain, whatever is returned. After this
    hook, the router checks the emitter's `emits`, the depth and the deadline.
    """


@_hookspec
def intentrouter_after_admit(
    envelope: IntentEnvelope, is_root: bool, request: Request
) -> ErrorInfo | None:
    """Refuse or restore a request that is about to run, as all the admit hooks have left it."""


@_hookspec(firstresult=True)
def intentrouter_route(
    envelope: IntentEnvelope, is_root: bool, request: Request
) -> AgentResponse | None:
    """Wrap an admitted route (`wrapper=True`), or return a response in the agents' place.

    A wrapper changes the answer, and the attempts stay in the tree as they were. To redact what an
    agent said or to correct its usage, wrap `intentrouter_handle`. A response that was made for
    another request gets this one's ids, and loses its tree and usage.
    """


@_hookspec
def intentrouter_admit_attempt(
    definition: AgentDefinition,
    envelope: IntentEnvelope,
    request: Request,
    attempt: Attempt,
) -> ErrorInfo | None:
    """Before a worker is taken: fail the attempt with an `ErrorInfo`, restore it or set headers."""


@_hookspec(firstresult=True)
def intentrouter_handle(
    definition: AgentDefinition,
    envelope: IntentEnvelope,
    request: Request,
    attempt: Attempt,
) -> AgentResponse | None:
    """Wrap one attempt, on the thread that runs it, or return a response in the agent's place.

    The agent's guards run inside it, so an answer in the agent's place skips them.
    """


@_hookspec(firstresult=True)
def intentrouter_before_undo(
    definition: AgentDefinition,
    envelope: IntentEnvelope,
    response: AgentResponse,
    request: Request,
    attempt: Attempt,
) -> bool | None:
    """Steps in `response` are about to be undone. Return True to have them left for now.

    They are offered again whenever an attempt above fails, or `attempt.undo()` undoes them.
    """


@_hookspec
def intentrouter_attempted(
    definition: AgentDefinition,
    envelope: IntentEnvelope,
    response: AgentResponse,
    request: Request,
    attempt: Attempt,
) -> None:
    """Observe an attempt's end, on the caller's side: refused, lost and timed-out ones too."""


@_hookspec(firstresult=True)
def intentrouter_retry(
    definition: AgentDefinition,
    envelope: IntentEnvelope,
    response: AgentResponse,
    request: Request,
    attempt: Attempt,
) -> float | None:
    """After a failed attempt: the seconds to wait before its agent is tried again, or None.

    After `may_have_run` the router does not, unless the hook calls `attempt.allow_repeat()`.

    It never tries again if a `once` follow-up may have run. Each try costs a hop, and gets the
    whole timeout and a fresh copy of the payload. The deadline, an abort or `close()` ends the
    wait, and the last failure is then the answer.
    """


@_hookspec
def intentrouter_late_outcome(
    definition: AgentDefinition,
    envelope: IntentEnvelope,
    response: AgentResponse,
    request: Request,
    attempt: Attempt,
) -> None:
    """Observe what an abandoned attempt answered in the end, with all the tokens that it spent.

    It comes once, after `intentrouter_attempted`. To count tokens, subtract those seen there.
    """


@_hookspec
def intentrouter_routed(
    envelope: IntentEnvelope, response: AgentResponse, is_root: bool, request: Request
) -> None:
    """Observe a finished route, refused ones too.

    A follow-up of an abandoned attempt, and a request to a router that is closing, meet only this
    hook. So do not count on what an earlier hook leaves in `request.state`.
    """


@_hookspec(firstresult=True)
def intentrouter_defer(
    envelope: IntentEnvelope,
    attempt: Attempt | None,
    services: Mapping[Any, Any],
    deliver: Callable[[], None],
) -> bool | None:
    """Return True to keep a notification, and call `deliver()` later or never.

    `attempt` is its sender's, or None for the host's. `deliver` routes it as a root of its own,
    with `services`, and logs its failures.

    If this hook raises, `notify` raises `IntentError`.
    """


@_hookspec
def intentrouter_forward(
    envelope: IntentEnvelope, request: Request, attempt: Attempt
) -> Mapping[str, str] | None:
    """Return headers to add to an envelope that a proxy is about to send elsewhere."""


@_hookspec
def intentrouter_state_changed(
    definition: AgentDefinition, old: AgentState, new: AgentState
) -> None:
    """Observe an agent's start, pause, resume, failure or stop."""


@_hookspec
def intentrouter_shutdown(router: Router) -> None:
    """Flush and close. The agents have stopped."""
