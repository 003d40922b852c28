"""The types of the public functions' arguments."""

import os
from typing import Any, TypeAlias

# A path or a URL.
Where: TypeAlias = str | os.PathLike[str]
# What a setting that is text may be given as. A column's position and a number of layers are ints.
Text: TypeAlias = str | int | os.PathLike[str]
# Paths, a list of dicts, or a table of a library that need not be installed.
Data: TypeAlias = Any
