"""`start` in an agent: the follow-up that stores a request of its own."""

from intentrouter import AgentResponse, ErrorCode, ErrorInfo, IntentEnvelope
from intentrouter.plugin_kit import IDEMPOTENCY_KEY, Attempt, IntentPattern

from .. import _errors as errors
from .._terms import HEADER
from . import own_keys
from .keys import key_headers
from .roots import Roots, Starting
from .steps import LiveStep
from .waits import terms_of


def start(attempt: Attempt, roots: Roots) -> ErrorInfo | None:
    """Answer the attempt with the new request's id, or refuse it."""
    request = attempt.request
    if request.emitter is None:
        return errors.NOT_A_FOLLOW_UP
    if request.in_transaction:
        return errors.IN_TRANSACTION
    try:
        envelope, terms = _ordered_by(request.envelope), terms_of(request)
    except (TypeError, ValueError, LookupError):
        return errors.invalid("Send 'durable.start' with intentrouter_durable.start().")
    if refusal := own_keys.barred(request) or _not_in_emits(request.emitter, envelope):
        return refusal
    step: LiveStep | None = request.state.get(LiveStep)
    starting = Starting(terms, step.run.lease.request.request_id if step else None)
    response = roots.route_apart(envelope, starting, request.services)
    if starting.request_id is None:
        return response.error or errors.ANSWERED_BY_A_PLUGIN
    attempt.restore(AgentResponse.success(starting.request_id))
    return None


def _ordered_by(step: IntentEnvelope) -> IntentEnvelope:
    order, ids = step.payload, step.metadata
    steps_own = (HEADER, *key_headers(ids.headers))
    headers = {name: value for name, value in ids.headers.items() if name not in steps_own}
    return IntentEnvelope.create(
        order["intent"],
        order["payload"],
        context=step.context,
        source=ids.source,
        correlation_id=ids.correlation_id,
        headers={**headers, IDEMPOTENCY_KEY: order["key"]},
    )


def _not_in_emits(emitter: Attempt, envelope: IntentEnvelope) -> ErrorInfo | None:
    emits, intent = emitter.definition.emits, envelope.intent
    if emits is None or any(IntentPattern(each).matches(intent) for each in emits):
        return None
    return ErrorInfo(
        ErrorCode.UNAUTHORIZED,
        f"Agent {emitter.definition.name!r} may not start {str(intent)!r}. "
        "Add it to the agent's `emits`.",
    )
