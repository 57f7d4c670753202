"""`python -m pausemesh.server` is the `pausemesh` command."""

from ..cli import main

if __name__ == "__main__":
    main()
