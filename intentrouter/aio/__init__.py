"""Async agents, and a router for async hosts.

There is no second dispatcher. An async agent's attempt waits on a thread while its coroutine
runs on a loop, and an async host's request runs on a thread while its task waits.
"""

from ._agents import BaseAgent, agent
from ._context import AgentContext, current_context
from ._router import AsyncRouter
from ._stream import Stream

__all__ = ["AgentContext", "AsyncRouter", "BaseAgent", "Stream", "agent", "current_context"]
