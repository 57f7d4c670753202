"""Snapshots of working directories, taken and restored with the `git` program."""

from .policy import Policy
from .workspaces import GitWorkspaces

__all__ = ["GitWorkspaces", "Policy"]
