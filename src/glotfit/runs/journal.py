from glotfit.storage.disk import remove_files  # noqa: F401  # MOVED
from glotfit.storage.journal import JOURNAL  # noqa: F401  # MOVED
