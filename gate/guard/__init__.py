"""`pausemesh guard`, which applies the policy to the tool calls of another MCP server. Start at `relay.py`.

A host waits for the guard to start, so the store and the MCP SDK are imported only when they are needed.
"""
