"""Loads the settings, builds the service from them, and serves it over MCP and HTTP."""
