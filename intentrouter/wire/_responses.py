"""A response on the wire. Its tree is a flat list, so depth costs no nesting."""

from typing import Any

from .._values.enums import Effects
from .._values.errors import ErrorInfo
from .._values.response import (
    UNSTAMPED,
    AgentResponse,
    Link,
    Node,
    ResponseMetadata,
    TokenUsage,
    flatten,
    unflatten,
)
from .._values.text import fold_key
from . import _readers as fields
from ._faults import Fault
from ._plain import Declared
from ._readers import VERSION, Message, Reader, Record, present

_Entry = dict[str, Any]

_KINDS = {Link.ATTEMPT: "attempt", Link.FOLLOW_UP: "followUp", Link.EARLIER_TRY: "earlierTry"}
_LINKS = {kind: link for link, kind in _KINDS.items()}


def response_form(response: AgentResponse) -> dict[str, Any]:
    """Earlier tries and all below them go in a second list, `retried`.

    Its entries are numbered on from those of `tree`.
    """
    nodes = flatten(response)
    earlier: set[int] = set()
    for index, node in enumerate(nodes):
        if node.link is Link.EARLIER_TRY or node.parent in earlier:
            earlier.add(index)
    order = sorted(range(1, len(nodes)), key=earlier.__contains__)
    numbers = {index: number for number, index in enumerate(order)}
    entries = []
    for node in map(nodes.__getitem__, order):
        entry = {"parent": numbers.get(node.parent), "kind": _KINDS[node.link]}
        entry |= _outcome_form(node)
        if node.link is Link.ATTEMPT and node.payload is nodes[node.parent].payload:
            del entry["payload"]
        entries.append(entry)
    split = len(entries) - len(earlier)
    form = {"version": VERSION, **_outcome_form(nodes[0]), "tree": entries[:split]}
    return {**form, "retried": entries[split:]} if earlier else form


def _outcome_form(node: Node) -> dict[str, Any]:
    return {
        "status": "success" if node.error is None else "error",
        "payload": declared_payload(node),
        "error": node.error,
        "usage": node.usage,
        "metadata": stamp_form(node.metadata),
    }


def declared_payload(response: AgentResponse | Node) -> Any:
    output = response.metadata._output
    return response.payload if output is None else Declared(response.payload, output.type_)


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
            "effects": stamp.effects and str(stamp.effects),
            "undo": stamp.undo and str(stamp.undo),
            "undoes": stamp.undoes,
        }
    )


def error_form(error: ErrorInfo) -> dict[str, Any]:
    return present(
        {
            "code": str(error.code),
            "message": error.message,
            "retryable": error.retryable,
            "final": error.final,
            "mayHaveRun": error.may_have_run or None,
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


def _response(
    tree: tuple[_Entry, ...] = (), retried: tuple[_Entry, ...] = (), **root: Any
) -> AgentResponse:
    nodes = [_node(-1, Link.FOLLOW_UP, _entry(**root), None)]
    has_attempts: dict[int, bool] = {}
    for key, entries in ("tree", tree), ("retried", retried):
        for index, entry in enumerate(entries):
            parent, link = entry.get("parent", -1) + 1, _LINKS[entry["kind"]]
            if "parent" in entry and not 0 < parent < len(nodes):
                reason = "Expected the index of an earlier entry, or null."
                raise Fault(reason, key, index, "parent")
            is_attempt = link is Link.ATTEMPT
            if has_attempts.setdefault(parent, is_attempt) != is_attempt:
                reason = (
                    "One parent has both attempts and follow-ups. Put follow-ups under an attempt."
                )
                raise Fault(reason, key, index, "kind")
            nodes.append(_node(parent, link, entry, nodes[parent].payload if is_attempt else None))
    return unflatten(nodes)


def _entry(status: str, **entry: Any) -> _Entry:
    if (status == "error") != ("error" in entry):
        raise Fault("The status is 'error' when there is an error, and only then.", "status")
    return entry


def _node(parent: int, link: Link, entry: _Entry, default_payload: Any) -> Node:
    return Node(
        parent,
        link,
        entry.get("payload", default_payload),
        entry.get("error"),
        entry.get("usage"),
        entry.get("metadata", UNSTAMPED),
    )


def _either(*choices: str) -> Reader[str]:
    words = {fold_key(choice): choice for choice in choices}

    def read(value: Any, message: Message) -> str:
        if word := words.get(fold_key(fields.text(value, message))):
            return word
        raise Fault(f"Expected {' or '.join(map(repr, choices))}.")

    return read


_ERROR: Record[ErrorInfo] = Record(
    ErrorInfo,
    required=["code", "message"],
    code=fields.name,
    message=fields.text,
    retryable=fields.flag,
    final=fields.flag,
    may_have_run=fields.flag,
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
    effects=fields.parsed(Effects),
    undo=fields.intent,
    undoes=fields.text,
)
_OUTCOME: dict[str, Any] = {
    "status": _either("success", "error"),
    "payload": fields.anything,
    "error": _ERROR.read,
    "usage": _USAGE.read,
    "metadata": _STAMP.read,
}


def _entries(*kinds: str) -> Reader[tuple[_Entry, ...]]:
    entry = Record(
        _entry,
        required=["kind", "status"],
        parent=fields.whole_number,
        kind=_either(*kinds),
        **_OUTCOME,
    )
    return fields.array(entry.read)


RESPONSE = Record(
    _response,
    required=["status"],
    dropped=["version"],
    tree=_entries("attempt", "followUp"),
    retried=_entries("attempt", "followUp", "earlierTry"),
    **_OUTCOME,
)
