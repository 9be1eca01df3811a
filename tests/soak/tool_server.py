"""The MCP server that each host starts."""

from mcp.server import MCPServer


def shout(text: str) -> str:
    return text.upper()


if __name__ == "__main__":
    server = MCPServer("tools", log_level="WARNING")
    server.add_tool(shout)
    server.run()
