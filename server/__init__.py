"""Settings, the building of a service, notices, and the MCP and HTTP servers."""
