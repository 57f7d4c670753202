"""Works out which commands a shell line will run, without running it.

`syntax.py` parses bash into simple commands. `wrappers.py` finds the command that a program such as `sudo` or
`bash -c` starts. `environment.py` follows `cd` and variables. `reading.py` is the entry point: it applies
them in turn until nothing is left to open.

Whatever cannot be known from the text, such as the program in `$CMD x`, is recorded as a doubt and never
guessed. The policy asks a person about any line that has a doubt.
"""
