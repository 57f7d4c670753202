"""The ways in which a host puts a question to its user."""
