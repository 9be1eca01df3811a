"""Carrying a child's log records to the parent's handlers."""

import json
import logging
from collections.abc import Mapping

from .channel import Channel


def log_levels(agent: str) -> dict[str, int]:
    """How much the parent wants to hear."""
    loggers = logging.root.manager.loggerDict.copy()
    levels = {
        name: each.level for name, each in loggers.items() if isinstance(each, logging.Logger)
    }
    own = f"intentrouter.agents.{agent}"
    return {
        **{name: level for name, level in levels.items() if level},
        "": logging.root.level,
        "intentrouter": logging.WARNING,  # the parent's router logs each request itself
        own: logging.getLogger(own).getEffectiveLevel(),
    }


class ForwardingHandler(logging.Handler):
    def __init__(self, side: Channel) -> None:
        super().__init__()
        self._side = side

    def install(self, levels: Mapping[str, int]) -> None:
        logging.root.addHandler(self)
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.format(record)  # fills in `message` and `exc_text`
            fields = {
                key: value
                for key, value in vars(record).items()
                if isinstance(value, str | int | float | None)
            }
            self._side.send("log", json.dumps({**fields, "msg": record.message, "args": None}))
        except Exception:
            self.handleError(record)


def log_here(body: bytes) -> None:
    record = logging.makeLogRecord(json.loads(body))
    logger = logging.getLogger(record.name)
    if logger.isEnabledFor(record.levelno):
        try:
            logger.handle(record)
        except Exception:  # a faulty filter must not end the thread that keeps the child
            logging.Handler().handleError(record)
