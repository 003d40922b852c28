from glotfit.storage.outputs import local_path  # noqa: F401  # MOVED
from glotfit.storage.outputs import descriptor_of  # noqa: F401  # MOVED
from glotfit.storage.outputs import output_file  # noqa: F401  # MOVED
from glotfit.storage.outputs import existing_files  # noqa: F401  # MOVED
from glotfit.storage.outputs import read_existing  # noqa: F401  # MOVED
from glotfit.storage.outputs import output_folder  # noqa: F401  # MOVED
from glotfit.storage.outputs import Out  # noqa: F401  # MOVED
