"""Saves and restores working directories with the `git` program: snapshots, and the hook's `checkpoints/`.

The hook loads `disk`, `names`, `sensitive`, `git.process` and `git.checkout` for a tool call, so these import
nothing that is slow to load, such as Pydantic or `dataclasses`.
"""
