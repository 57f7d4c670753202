"""Your own MCP server, with a tool that asks in the host's form before it runs.

Give a host the command `python examples/own_mcp_server.py`, with its full path, and ask for a refund.
"""

from mcp.server.mcpserver import MCPServer
from refunds import refund

from pausemesh.adapters.mcp_server import add_approval_tool

server = MCPServer("shop")
add_approval_tool(server, refund)  # In place of server.add_tool(refund).

if __name__ == "__main__":
    server.run()
