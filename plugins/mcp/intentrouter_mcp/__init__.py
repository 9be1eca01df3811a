"""The Model Context Protocol for intentrouter: agents as tools, and tools as agents."""

from ._agents import mcp_agents

__all__ = ["mcp_agents"]
