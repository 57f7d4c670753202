"""The Python surface: `connect`, `connect_async` and `requires_approval`."""
