from glotfit.storage.disk import expand_home  # noqa: F401  # MOVED
from glotfit.storage.disk import cache_folder  # noqa: F401  # MOVED
from glotfit.storage.disk import aside  # noqa: F401  # MOVED
from glotfit.storage.disk import is_leftover  # noqa: F401  # MOVED
from glotfit.storage.disk import remove_leftovers  # noqa: F401  # MOVED
from glotfit.storage.disk import sync  # noqa: F401  # MOVED
from glotfit.storage.disk import remove  # noqa: F401  # MOVED
from glotfit.storage.disk import check_name  # noqa: F401  # MOVED
from glotfit.storage.disk import files_in  # noqa: F401  # MOVED
from glotfit.storage.disk import writing  # noqa: F401  # MOVED
from glotfit.storage.disk import new_file  # noqa: F401  # MOVED
from glotfit.storage.disk import new_folder  # noqa: F401  # MOVED
from glotfit.storage.disk import write_json  # noqa: F401  # MOVED
from glotfit.storage.disk import read_json  # noqa: F401  # MOVED

__import__("sys").modules.update({__name__: __import__("sys").modules["glotfit.storage.disk"]})  # MOVED
