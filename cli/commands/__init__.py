"""The commands, grouped by subject. `cli/group.py` says which module has each one."""
