"""One thing that a call would do to this machine's files or repositories."""

from typing import Literal, NamedTuple

from ..shell.line import Command

EffectKind = Literal["delete", "overwrite", "change", "discard", "clean", "branch", "stash", "push"]
"""What happens to `path`.

- delete, overwrite: to it, and to all that is in it.
- change: it is moved or appended to, which destroys nothing.
- discard: the uncommitted changes to tracked files at or below it are thrown away.
- clean: the files at or below it that git does not track are deleted.
- branch, stash: those in `names` are deleted from the repository around it. No names means every stash.
- push: the repository around it is pushed, with `names` as the arguments.
"""


class Effect(NamedTuple):
    kind: EffectKind
    path: str | None
    """Absolute, with the links above it followed. None if it is known only when the line runs."""
    command: Command = Command(())
    rule: str = "overwrite"
    """The built-in rule that asks about it."""
    words: tuple[str, ...] = ()
    """What an `allow` rule must name to lift that rule."""
    names: tuple[str, ...] = ()
    """For "clean": "untracked", "ignored" or both. For an unknown path: the word as it was written."""
    is_sweeping: bool = False
    """Whether it takes all uncommitted work at once."""
