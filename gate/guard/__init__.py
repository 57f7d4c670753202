"""`pausemesh guard`: it relays between a host and an MCP server, and acts only on tool calls.

A host waits for it to start, so the store and the SDK are imported only when they are needed.
"""
