from glotfit.commands.model_files import open_model, save_model  # noqa: F401  # MOVED
