from glotfit.tasks.training_tokens import EncoderInputs as Texts  # noqa: F401  # MOVED
