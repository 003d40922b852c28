from glotfit.commands.export_destination import FileDestination as SharedFolder  # noqa: F401  # MOVED
from glotfit.commands.export_destination import FolderDestination as OwnFolder  # noqa: F401  # MOVED
