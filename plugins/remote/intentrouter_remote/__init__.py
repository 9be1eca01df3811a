"""The same agent in another process."""

from ._process.agent import ProcessAgent

__all__ = ["ProcessAgent"]
