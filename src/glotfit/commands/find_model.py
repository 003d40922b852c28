from glotfit.commands.model_files import FoundModel, find_model  # noqa: F401  # MOVED
