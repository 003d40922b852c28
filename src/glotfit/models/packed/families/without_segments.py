from glotfit.models.packed.families.bert import EncoderWithoutSegments  # noqa: F401  # MOVED
