"""Durable pauses for agents: asked once, answered once, acted on once."""
