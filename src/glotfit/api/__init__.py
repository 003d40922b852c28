"""What users call. `commands.py` declares each command, for Python and for the command line.

A user's type checker reads this file, `types.py` and `results.py`, so they import nothing else.
"""
