"""The command line."""

import sys

__all__ = ["main"]


def main() -> None:
    # A host starts the hook for every tool call, and importing click would take longer than the hook itself.
    if sys.argv[1:2] == ["hook"]:
        from ..gate.hook.main import run_if_plain

        run_if_plain(sys.argv[1:])
    from .group import main

    main()
