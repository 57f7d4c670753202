"""Rebuilding a snapshot in a directory."""
