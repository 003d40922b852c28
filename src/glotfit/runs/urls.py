from glotfit.storage.urls import is_url  # noqa: F401  # MOVED
from glotfit.storage.urls import RemoteFolder  # noqa: F401  # MOVED
