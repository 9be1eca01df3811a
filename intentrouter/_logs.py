"""Log records: their fields, and tracebacks that cannot forge other records."""

import logging
import sys
import traceback
from collections.abc import Mapping
from typing import Any

from ._values.envelope import IntentEnvelope
from ._values.text import printable

router_log = logging.getLogger("intentrouter")


class FieldLogger(logging.LoggerAdapter[logging.Logger]):
    """Adds its fields to each record, and keeps those that the caller gives as `extra`."""

    def log(  # type: ignore[override]
        self,
        level: int,
        msg: object,
        *args: object,
        exc_info: Any = None,
        stack_info: bool = False,
        stacklevel: int = 1,
        extra: Mapping[str, object] | None = None,
    ) -> None:
        # The fields cannot go in as `extra`: that raises KeyError where the host's record factory
        # has set a `trace_id` of its own.
        if not self.isEnabledFor(level):
            return
        if isinstance(exc_info, BaseException):
            exc_info = (type(exc_info), exc_info, exc_info.__traceback__)
        elif exc_info and not isinstance(exc_info, tuple):
            exc_info = sys.exc_info()
        logger = self.logger
        file, line, function, stack = logger.findCaller(stack_info, stacklevel + 1)
        record = logger.makeRecord(
            logger.name, level, file, line, msg, args, exc_info, function, extra, stack
        )
        vars(record).update({**(self.extra or {}), **(extra or {})})
        if exc_info:
            record.exc_text = _as_text(traceback.format_exception(*exc_info))
        logger.handle(record)


def _as_text(parts: list[str]) -> str:
    """Indent and escape a traceback, so that no line can pass for a record or drive a terminal.

    An exception's text is often a user's, and formatters use `exc_text` as it is.
    """
    return "\n".join(f"  {printable(line)}" for line in "".join(parts).rstrip("\n").split("\n"))


def request_fields(envelope: IntentEnvelope) -> dict[str, Any]:
    return {
        "intent": str(envelope.intent),
        "trace_id": printable(envelope.metadata.trace_id or ""),
        "correlation_id": printable(envelope.metadata.correlation_id or ""),
    }


def log_exception(
    logger: logging.Logger, message: str, error: BaseException, fields: Mapping[str, Any]
) -> None:
    if trace_id := fields.get("trace_id"):
        message = f"{message} (trace {trace_id})"
    FieldLogger(logger, fields).error(printable(message), exc_info=error, stacklevel=2)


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
