"""The A2A surface: JSON-RPC, HTTP+JSON and the agent card. It needs the extra `a2a`."""

import warnings

with warnings.catch_warnings():
    # The SDK says this on import wherever OpenTelemetry's API is installed, and `mcp` installs that.
    warnings.filterwarnings("ignore", "Legacy A2A tracing", DeprecationWarning)
    from .routes import mount_surface

__all__ = ["mount_surface"]
