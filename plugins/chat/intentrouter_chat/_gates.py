"""What stands between a person's words and the intent that they were taken to mean."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto

import attrs

from intentrouter import AgentResponse, Effects, ErrorCode, ErrorInfo, hookimpl
from intentrouter.plugin_kit import (
    IDEMPOTENCY_KEY,
    Attempt,
    Request,
    refuse_for_asker,
)

AGENT = "conversation"
KEY_PREFIX = "chat-"
FOR_THE_PERSON = "for_the_person"  # in an error's details: the words that may be shown
NOT_CONFIRMED = ErrorInfo("NEEDS_CONFIRMATION", "The person has yet to say yes.", final=True)
_IN_TRANSACTION = ErrorInfo(
    "IN_TRANSACTION",
    "A conversation cannot run inside a database transaction, since its session would outlive a "
    'rollback. Give the transactions exclude=["chat.message"], and send it outside your own. Each '
    "confirmed intent still gets its transaction.",
    final=True,
)

# The router gives these after an agent has run, and a proxy passes on those of another router.
_AGENTS_OWN = (
    ErrorCode.INTERNAL_AGENT_ERROR,
    ErrorCode.REJECTED,
    ErrorCode.UNAUTHORIZED,
    ErrorCode.VALIDATION_ERROR,
)
_ROUTERS_DETAILS = {"raised", "permission", "errors"}


class Why(Enum):
    """Why the conversation sends an intent."""

    PROPOSED = auto()  # only to see whether it would be admitted
    GUESSED = auto()
    CONFIRMED = auto()
    CONFIGURED = auto()  # the host named it: the fallback, or a contract's `confirm`


_why: ContextVar[Why] = ContextVar("why", default=Why.GUESSED)


@contextmanager
def sending(why: Why) -> Iterator[None]:
    token = _why.set(why)
    try:
        yield
    finally:
        _why.reset(token)


class Gates:
    @hookimpl(tryfirst=True)
    def intentrouter_before_admit(self, request: Request) -> None:
        if request.emitter and request.emitter.definition.name == AGENT and not request.is_undoing:
            if request.in_transaction:
                request.abort(_IN_TRANSACTION)
            request.state[Why] = why = _why.get()
            if why is not Why.CONFIGURED:
                request.admit_as_root()

    @hookimpl
    def intentrouter_admit(self, request: Request) -> ErrorInfo | None:
        is_chosen = request.state.get(Why, Why.CONFIGURED) is not Why.CONFIGURED
        return refuse_for_asker(request) if is_chosen else None

    @hookimpl(tryfirst=True)  # before a rate limit counts it
    def intentrouter_after_admit(self, request: Request) -> ErrorInfo | None:
        return NOT_CONFIRMED if request.state.get(Why) is Why.PROPOSED else None

    @hookimpl(tryfirst=True)
    def intentrouter_admit_attempt(self, request: Request, attempt: Attempt) -> ErrorInfo | None:
        """For an agent that was not in the plan a moment ago, or that a plugin has pinned."""
        may_act = attempt.capability.effects is not Effects.NONE
        return NOT_CONFIRMED if may_act and request.state.get(Why) is Why.GUESSED else None

    @hookimpl(wrapper=True, trylast=True)
    def intentrouter_handle(
        self, attempt: Attempt
    ) -> Generator[None, AgentResponse, AgentResponse]:
        """Mark what the agent itself returned. The mark outlives a wait in a durable store."""
        response = yield
        error = response.error
        if error is None or not _is_ours(attempt.request) or not _was_returned(attempt, error):
            return response
        return attrs.evolve(response, error=for_the_person(error))


def for_the_person(error: ErrorInfo) -> ErrorInfo:
    text = error.message
    if error.code is ErrorCode.REJECTED:
        text = text.removeprefix(f"{error.details.get('rejection')}: ")
    return attrs.evolve(error, details={**error.details, FOR_THE_PERSON: text})


def _is_ours(request: Request) -> bool:
    """A `Durable` runs a confirmed request as a root, which only its key tells from others."""
    key = request.envelope.metadata.headers.get(IDEMPOTENCY_KEY, "")
    return Why in request.state or key.startswith(KEY_PREFIX)


def _was_returned(attempt: Attempt, error: ErrorInfo) -> bool:
    if error.code is ErrorCode.REJECTED:
        return attempt.ran
    if not attempt.ran or attempt.failed_by_follow_up or error.exception is not None:
        return False
    if isinstance(error.code, ErrorCode) and error.code not in _AGENTS_OWN:
        return False
    is_a_peers_refusal = attempt.is_proxy and (
        error.retryable or error.code is ErrorCode.UNAUTHORIZED
    )
    return not is_a_peers_refusal and not _ROUTERS_DETAILS & error.details.keys()
