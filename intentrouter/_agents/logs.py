"""Log records: their fields, and tracebacks that cannot forge other records."""

import logging
import traceback
from collections.abc import Mapping, MutableMapping
from typing import TYPE_CHECKING, Any

from .._values.intents import IntentRef
from .._values.request import IntentMetadata
from .._values.text import printable

router_log = logging.getLogger("intentrouter")

if TYPE_CHECKING:
    _Adapter = logging.LoggerAdapter[logging.Logger]
else:
    _Adapter = logging.LoggerAdapter


class FieldLogger(_Adapter):
    """Adds its fields to each record, and keeps those that the caller gives as `extra`."""

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, Any]:
        return msg, {**kwargs, "extra": {**(self.extra or {}), **(kwargs.get("extra") or {})}}


def request_fields(intent: IntentRef, metadata: IntentMetadata) -> dict[str, Any]:
    return {
        "intent": str(intent),
        "trace_id": printable(metadata.trace_id or ""),
        "correlation_id": printable(metadata.correlation_id or ""),
    }


def log_exception(
    logger: logging.Logger, message: str, error: BaseException, fields: Mapping[str, Any]
) -> None:
    if not logger.isEnabledFor(logging.ERROR):
        return
    if trace_id := fields.get("trace_id"):
        message = f"{message} (trace {trace_id})"
    file, line, function, _ = logger.findCaller(stacklevel=2)
    details = (type(error), error, error.__traceback__)
    record = logger.makeRecord(
        logger.name, logging.ERROR, file, line, printable(message), (), details, function, fields
    )
    # An exception's text is often a user's. Formatters use `exc_text` as it is, so indent and
    # escape it here: no line of it can then pass for a record or drive a terminal.
    lines = "".join(traceback.format_exception(error)).rstrip("\n").split("\n")
    record.exc_text = "\n".join(f"  {printable(each)}" for each in lines)
    logger.handle(record)


def describe(error: BaseException, with_text: bool) -> str:
    """The exception's type. Its text can hold secrets, so it is added only on request."""
    kind = type(error).__name__
    if not with_text:
        return kind
    try:
        text = printable(str(error))
    except Exception:
        text = ""
    return f"{kind}: {text}" if text else kind
