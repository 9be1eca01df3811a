"""What a span says of a request and of its outcome. Never a payload or an error's message."""

from opentelemetry.trace import Span, StatusCode

from intentrouter import AgentResponse, IntentContext, IntentEnvelope, TokenUsage
from intentrouter.plugin_kit import printable

OPERATION = "invoke_agent"
_MAX_LENGTH = 200


def of_request(envelope: IntentEnvelope, capability: str) -> dict[str, str]:
    ids = envelope.metadata
    given = {
        "intentrouter.capability": capability,
        "intentrouter.intent": str(envelope.intent),
        "intentrouter.request_id": ids.request_id,
        "intentrouter.trace_id": ids.trace_id,
        "intentrouter.correlation_id": ids.correlation_id,
        "intentrouter.causation_id": ids.causation_id,
    }
    return {key: _tame(value) for key, value in given.items() if value is not None}


def of_undo(step: AgentResponse) -> dict[str, str]:
    given = {
        "intentrouter.undoes.intent": str(step.metadata.intent),
        "intentrouter.undoes.request_id": step.metadata.request_id,
    }
    return {key: _tame(value) for key, value in given.items() if value is not None}


def of_user(context: IntentContext) -> dict[str, str]:
    given = {"user.id": context.user_id, "session.id": context.session_id}
    return {key: _tame(value) for key, value in given.items() if value is not None}


def of_agent(name: str, number: int) -> dict[str, str | int]:
    retry = {"intentrouter.try": number} if number > 1 else {}
    return {"gen_ai.operation.name": OPERATION, "gen_ai.agent.name": name, **retry}


def of_usage(usage: TokenUsage) -> dict[str, int]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
    }


def is_waiting(response: AgentResponse) -> bool:
    """A durable request that waits for a person has not failed."""
    return response.error is not None and response.error.code == "REQUEST_WAITING"


def mark_outcome(span: Span, response: AgentResponse) -> None:
    if is_waiting(response):
        span.set_attribute("intentrouter.waiting", True)
    elif error := response.error:
        mark_failed(span, str(error.code), error.exception)
        if error.may_have_run:
            span.set_attribute("intentrouter.may_have_run", True)


def mark_restored(span: Span) -> None:
    span.set_attribute("intentrouter.restored", True)


def mark_failed(span: Span, code: str, exception: BaseException | None) -> None:
    span.set_status(StatusCode.ERROR, code)
    span.set_attribute("error.type", code)
    if exception is not None:
        span.set_attribute("exception.type", type(exception).__qualname__)


def _tame(text: str) -> str:
    """Callers choose ids, and one lone surrogate would fail an exporter's whole batch."""
    return printable(text[:_MAX_LENGTH])
