"""A response on the wire. Its tree is a flat list, so depth costs no nesting."""

from typing import Any

from .._values.errors import ErrorInfo
from .._values.response import (
    UNSTAMPED,
    AgentResponse,
    Node,
    ResponseMetadata,
    TokenUsage,
    flatten,
    unflatten,
)
from .._values.text import fold_key
from . import _fields as fields
from ._faults import Fault
from ._fields import VERSION, Message, Reader, Record, present

_Entry = dict[str, Any]


def response_form(response: AgentResponse) -> dict[str, Any]:
    nodes = flatten(response)
    tree = []
    for node in nodes[1:]:
        entry = {
            "parent": node.parent - 1 if node.parent else None,
            "kind": "attempt" if node.is_attempt else "followUp",
            **_outcome_form(node),
        }
        if node.is_attempt and node.payload is nodes[node.parent].payload:
            del entry["payload"]
        tree.append(entry)
    return {"version": VERSION, **_outcome_form(nodes[0]), "tree": tree}


def _outcome_form(node: Node) -> dict[str, Any]:
    return {
        "status": "success" if node.error is None else "error",
        "payload": node.payload,
        "error": node.error,
        "usage": node.usage,
        "metadata": stamp_form(node.metadata),
    }


def stamp_form(stamp: ResponseMetadata) -> dict[str, Any]:
    return present(
        {
            "agent": stamp.agent,
            "intent": stamp.intent and str(stamp.intent),
            "requestId": stamp.request_id,
            "traceId": stamp.trace_id,
            "correlationId": stamp.correlation_id,
            "causationId": stamp.causation_id,
            "decisionPath": stamp.decision_path,
            "startedAt": stamp.started_at and stamp.started_at.isoformat(),
            "duration": stamp.duration,
            "extra": stamp.extra,
        }
    )


def error_form(error: ErrorInfo) -> dict[str, Any]:
    return present(
        {
            "code": str(error.code),
            "message": error.message,
            "retryable": error.retryable,
            "final": error.final,
            "details": error.details,
            "cause": error.cause,
        }
    )


def usage_form(usage: TokenUsage) -> dict[str, Any]:
    return {
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "cachedTokens": usage.cached_tokens,
        "totalTokens": usage.total_tokens,
    }


def _response(tree: tuple[_Entry, ...] = (), **root: Any) -> AgentResponse:
    nodes = [_node(-1, False, _entry(**root), None)]
    has_attempts: dict[int, bool] = {}
    for index, entry in enumerate(tree):
        if "parent" in entry and not 0 <= entry["parent"] < index:
            raise Fault("Expected the index of an earlier entry, or null.", "tree", index, "parent")
        parent, is_attempt = entry.get("parent", -1) + 1, entry["kind"] == "attempt"
        if has_attempts.setdefault(parent, is_attempt) != is_attempt:
            reason = "One parent has both attempts and follow-ups. Put follow-ups under an attempt."
            raise Fault(reason, "tree", index, "kind")
        inherited = nodes[parent].payload if is_attempt else None
        nodes.append(_node(parent, is_attempt, entry, inherited))
    return unflatten(nodes)


def _entry(status: str, **entry: Any) -> _Entry:
    if (status == "error") != ("error" in entry):
        raise Fault("The status is 'error' when there is an error, and only then.", "status")
    return entry


def _node(parent: int, is_attempt: bool, entry: _Entry, default_payload: Any) -> Node:
    return Node(
        parent,
        is_attempt,
        entry.get("payload", default_payload),
        entry.get("error"),
        entry.get("usage"),
        entry.get("metadata", UNSTAMPED),
    )


def _either(first: str, second: str) -> Reader[str]:
    words = {fold_key(first): first, fold_key(second): second}

    def read(value: Any, message: Message) -> str:
        if word := words.get(fold_key(fields.text(value, message))):
            return word
        raise Fault(f"Expected {first!r} or {second!r}.")

    return read


_ERROR: Record[ErrorInfo] = Record(
    ErrorInfo,
    required=["code", "message"],
    code=fields.name,
    message=fields.text,
    retryable=fields.flag,
    final=fields.flag,
    details=fields.mapping,
    cause=lambda value, message: _ERROR.read(value, message),
)
_USAGE = Record(
    TokenUsage,
    input_tokens=fields.whole_number,
    output_tokens=fields.whole_number,
    cached_tokens=fields.whole_number,
    total_tokens=fields.whole_number,
)
_STAMP = Record(
    ResponseMetadata,
    agent=fields.text,
    intent=fields.intent,
    request_id=fields.text,
    trace_id=fields.text,
    correlation_id=fields.text,
    causation_id=fields.text,
    decision_path=fields.names,
    started_at=fields.moment,
    duration=fields.number,
    extra=fields.mapping,
)
_OUTCOME: dict[str, Any] = {
    "status": _either("success", "error"),
    "payload": fields.anything,
    "error": _ERROR.read,
    "usage": _USAGE.read,
    "metadata": _STAMP.read,
}
_TREE_ENTRY = Record(
    _entry,
    required=["kind", "status"],
    parent=fields.whole_number,
    kind=_either("attempt", "followUp"),
    **_OUTCOME,
)
RESPONSE = Record(
    _response,
    required=["status"],
    dropped=["version"],
    tree=fields.array(_TREE_ENTRY.read),
    **_OUTCOME,
)
