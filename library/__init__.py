"""PauseMesh in a Python program: `connect`, `connect_async`, `requires_approval` and the gated call."""
