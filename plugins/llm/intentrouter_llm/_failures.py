"""Whose fault a failed call is. Only a retryable error counts against the provider."""

import math
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from pydantic_ai import exceptions
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import StreamedResponse

from intentrouter import ErrorInfo

from ._messages import cut

PROVIDER_DOWN = "PROVIDER_DOWN"

_REFUSED = ErrorInfo("MODEL_REFUSED", "The model refused to answer, or a filter stopped it.")
_CUT_OFF = ErrorInfo(
    "ANSWER_CUT_OFF", "The answer reached the model's limit. Raise max_tokens in its settings."
)
_EMPTY = ErrorInfo("EMPTY_ANSWER", "The model answered with no text and no tool call.")
_BROKEN_OFF = ErrorInfo(PROVIDER_DOWN, "The provider broke its answer off.", retryable=True)

# The first that fits: its code and message. All else is the provider's outage.
_KINDS = (
    (exceptions.ModelRateLimitError, "THROTTLED", "The provider asks for fewer calls."),
    (exceptions.ModelQuotaExceededError, "QUOTA_EXHAUSTED", "The account's quota is used up."),
    (
        exceptions.ModelAuthenticationError | exceptions.ModelNotFoundError,
        "MODEL_MISCONFIGURED",
        "The provider does not know the key or the model. Check the name, base_url and api_key.",
    ),
    (
        exceptions.ModelContextWindowExceededError,
        "BAD_REQUEST",
        "The messages are too long for the model. Send fewer.",
    ),
    (exceptions.ContentFilterError, _REFUSED.code, _REFUSED.message),
    (exceptions.OutputTokenLimitExceeded, _CUT_OFF.code, _CUT_OFF.message),
    (
        exceptions.ModelRequestRejectedError | exceptions.UserError,
        "BAD_REQUEST",
        "The provider refused the request as it is. The error's `exception` has its reason.",
    ),
)


def failure_of(error: Exception) -> ErrorInfo:
    """The provider's own words stay in `exception`, since they may quote the key or the prompt."""
    code, message = next(
        ((code, message) for kind, code, message in _KINDS if isinstance(error, kind)),
        (PROVIDER_DOWN, "The provider is down, or cannot be reached."),
    )
    details: dict[str, object] = {}
    if isinstance(error, exceptions.ModelHTTPError):
        details["status"] = error.status_code
    if isinstance(error, exceptions.ModelAPIError) and error.provider_error_code:
        details["provider_code"] = cut(error.provider_error_code, 100)
    is_passing = code in ("THROTTLED", PROVIDER_DOWN)
    if is_passing and (seconds := _retry_after(error)) is not None:
        details["retry_after"] = seconds
    return ErrorInfo(code, message, retryable=is_passing, details=details, exception=error)


def _retry_after(error: Exception) -> float | None:
    seconds: float | None = getattr(error, "retry_after", None)
    if seconds is None and isinstance(error, exceptions.ModelHTTPError):
        with suppress(ValueError):  # pydantic-ai reads no fraction
            seconds = float((error.headers or {}).get("retry-after", ""))
    return seconds if seconds is not None and 0 <= seconds < math.inf else None


def keep_bad_ending(stream: StreamedResponse) -> None:
    """pydantic-ai keeps the last ending, so a gateway's closing "stop" would hide a "length"."""
    if chunks := getattr(stream, "validate_chunks", None):
        stream.validate_chunks = lambda: _with_bad_ending_kept(chunks())  # type: ignore[attr-defined]


async def _with_bad_ending_kept(chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
    ending = None
    async for chunk in chunks:
        for choice in (chunk.choices or ())[:1]:
            if choice.finish_reason == "stop" and ending:
                choice.finish_reason = ending
            ending = choice.finish_reason or ending
        yield chunk


def flaw_of(response: ModelResponse, *, gives_reasons: bool) -> ErrorInfo | None:
    """Why an answer that came without an error is not whole, if it is not."""
    reason = response.finish_reason
    # pydantic-ai reports a stream that just stops as "stop", and an unknown ending as None.
    raw = (response.provider_details or {}).get("finish_reason")
    if reason == "content_filter":
        return _REFUSED
    if reason == "length" or raw == "model_length":
        return _CUT_OFF
    is_ended = raw in ("eos", "eos_token") or (raw is not None and reason in ("stop", "tool_call"))
    if reason == "error" or (gives_reasons and not is_ended):
        return _BROKEN_OFF
    return None if (response.text or "").strip() or response.tool_calls else _EMPTY
