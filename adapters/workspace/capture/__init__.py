"""Reading a directory into a snapshot, or to compare it with one."""
