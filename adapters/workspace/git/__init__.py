"""Reading a repository with the `git` program."""
