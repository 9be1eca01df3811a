"""What a plugin may rely on in the live records that hooks get as `request` and `attempt`.

Only these members are promised, so the records themselves stay free to change.
"""

from collections.abc import Hashable, Mapping
from typing import Any, Literal, Protocol

from .._values.definition import AgentDefinition, Capability
from .._values.enums import RoutingStrategy
from .._values.envelope import IntentEnvelope
from .._values.errors import ErrorInfo
from .._values.response import AgentResponse


class Request(Protocol):
    """One envelope on its way: a root, or a follow-up."""

    @property
    def envelope(self) -> IntentEnvelope:
        """As the admit hooks have left it so far."""

    @property
    def root(self) -> "Request":
        """The request at the top, which may be this one."""

    @property
    def emitter(self) -> "Attempt | None":
        """The attempt that sent this follow-up."""

    @property
    def position(self) -> int | None:
        """0, 1, 2... among the follow-ups from the handler's own thread or task, else None."""

    @property
    def sender(self) -> object:
        """The thread or the task that sent it."""

    @property
    def has_own_key(self) -> bool:
        """Did an agent send it through its router, with an `Idempotency-Key` of its own?"""

    @property
    def services(self) -> Mapping[Any, Any]:
        """Those that it has brought, without the router's."""

    @property
    def state(self) -> dict[Any, Any]:
        """For plugins' notes from one hook to the next. Use your plugin as the key."""

    @property
    def strategy(self) -> RoutingStrategy | None:
        """Its own or its policy's. None until the admit hooks have had their say."""

    @property
    def abandoned(self) -> bool:
        """Does nobody wait for it any more, since an attempt above has ended or timed out?"""

    @property
    def aborted(self) -> ErrorInfo | None:
        """The error that the whole request was aborted with."""

    @property
    def restored(self) -> bool:
        """Does the answer come from `restore`?"""

    @property
    def undoes(self) -> AgentResponse | None:
        """For an undo: the response of the attempt that it undoes."""

    @property
    def is_undoing(self) -> bool:
        """Is it an undo that the router sent, or beneath one? Then no limit should refuse it."""

    @property
    def in_transaction(self) -> bool:
        """Can its writes be rolled back by an attempt above it, or by the host?"""

    def time_left(self) -> float | None:
        """Seconds until its deadline or the timeout of an attempt above it, or None.

        Its own deadline counts from `after_admit` on.
        """

    def abort(self, error: ErrorInfo, *, replace: bool = False) -> None:
        """End the root and all below it, from any thread.

        The first error stands, unless a plugin that will take the request up again says `replace`.

        If `once` work stands, the error gets `may_have_run`, unless it is retryable. Attempts on
        workers get a tenth of a second to end, and are then abandoned. A `routed` hook can still
        abort, and the hooks after it see the new answer.

        No new attempt starts, `is_stopping()` turns true, and sending a follow-up raises
        `RequestAborted`. The caller gets `error` whatever the agents return, with the finished work
        in the tree.
        """

    def restore(self, response: AgentResponse) -> AgentResponse:
        """Answer with a recorded response and run nothing. Returns that response.

        Call it in `before_admit`, `after_admit` or `route`. The hooks that are left are skipped,
        except those that observe. The answer takes this request's ids, and keeps its tree, usage,
        agent and times. Its attempts count against `max_hops` again. Its payload is built again by
        the agent's `output`, and is a final `INVALID_RESPONSE` if it no longer fits.
        """

    def pin(self, agent: str) -> None:
        """Make that agent the next to be tried, whatever the ranks. Several go in turn.

        One that does not serve the intent gives `ROUTING_ERROR`.
        """

    def skip_admit(self) -> None:
        """In `before_admit`: keep it from the `admit` hooks, which it has passed earlier.

        It is for a stored request. Never decide this by what a sender could forge, such as a
        header.
        """

    def admit_as_root(self) -> None:
        """In `before_admit`, for a follow-up that a stranger's words have chosen.

        The `admit` hooks get `is_root=True`, so that it meets the gates that a root would.
        """

    def note_hosts_transaction(self) -> None:
        """In `before_admit`: say that its sender has a transaction open."""


class Attempt(Protocol):
    """One try at a request by one agent."""

    @property
    def request(self) -> Request: ...

    @property
    def definition(self) -> AgentDefinition: ...

    @property
    def capability(self) -> Capability:
        """The one that matched."""

    @property
    def is_proxy(self) -> bool:
        """Does the agent have its work done in another process?"""

    @property
    def is_async(self) -> bool:
        """Does the agent run on the event loop?"""

    @property
    def id(self) -> str: ...

    @property
    def number(self) -> int:
        """1 for the agent's first try at this request."""

    @property
    def state(self) -> dict[Any, Any]:
        """As a request's."""

    @property
    def headers(self) -> dict[str, str]:
        """Set them in `intentrouter_admit_attempt`. The agent gets them; its follow-ups do not."""

    @property
    def timeout_from(self) -> Literal["agent", "route", "caller"] | None:
        """Whose limit it ran under. A deadline counts as the caller's.

        So does a timeout that a slow reader of the events caused.
        """

    @property
    def failed_by_follow_up(self) -> bool:
        """Did it end with a follow-up's error, or with one that such an error caused?"""

    @property
    def ran(self) -> bool:
        """Was the agent's handler called? Not if a guard or a hook answered first."""

    @property
    def abandoned(self) -> bool:
        """Was it ended without waiting for the agent? Then a late outcome follows."""

    @property
    def in_doubt(self) -> bool:
        """Once it has failed: may its agent's own work stand, whatever becomes of its steps?"""

    @property
    def saw_stopping(self) -> bool:
        """Has the agent been told to stop, by `is_stopping()` or `RequestAborted`?"""

    @property
    def restored(self) -> bool:
        """Does the answer come from `restore`?"""

    def restore(self, response: AgentResponse) -> AgentResponse:
        """As a request's, with one entry of a recorded response's `attempts`.

        Call it in `admit_attempt` or `handle`. The answer gets this attempt's agent and times.
        """

    def allow_repeat(self) -> None:
        """In `retry`: the host accepts that the agent's own work may be done twice."""

    def provide(self, key: Hashable, value: Any) -> None:
        """Give the agent and its follow-ups a service, in place of any other of that key."""

    def separate_services(self) -> None:
        """Have `per_request` services opened for it alone, and left before its answer counts."""

    def begin_transaction(self) -> None:
        """Say that its failure rolls back what it and its follow-ups write."""

    def undo(self) -> AgentResponse:
        """In a `handle` wrapper: undo now what has succeeded in it. Returns its response anew."""

    def settle(self) -> ErrorInfo | None:
        """In a `handle` wrapper, before a commit: why its answer will not be used, if it will not.

        After None, no timeout or lost race abandons it any more.
        """
