"""Slack: a message for each pause, and its buttons' clicks over Socket Mode."""
