"""Checkpoints: what git could not give back is saved before a tool call, so that the call can be undone.

1. `survey.py` looks at the places that a call names, and at its repositories through `scan.py`. The policy
   asks it what would be lost.
2. `saving.py` saves what the survey found, in the SQLite file of `storage.py`.
3. After the call, `changes.py` compares the files with that checkpoint. Only the differences are kept.
4. `undoing.py` puts them back.

All of it works from the state of the files, and never trusts the words of a command to say what happened.
A path is either known to have had some content, known to have been absent, or *unknown*, because it was
ignored or past the budget. Undo touches no unknown path.
"""
