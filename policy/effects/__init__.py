"""Works out which files, branches and stashes a call says that it will destroy.

`targets.py` turns a word into the paths that it names. `files.py` knows the programs that delete and
overwrite, and `git.py` knows git. `reading.py` is the entry point. An effect is only what the words announce:
whether it would lose anything is for `policy/losses.py` to find out, and whatever a program does besides is
left to the checkpoint.
"""
