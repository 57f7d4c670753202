"""Snapshots of working directories, taken and restored with the `git` program."""

from .policy import WorkspacePolicy
from .workspaces import GitWorkspaces

__all__ = ["GitWorkspaces", "WorkspacePolicy"]
