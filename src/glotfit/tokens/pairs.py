from glotfit.tokens import SegmentedIds, encode_inputs, segments_of, with_segments  # noqa: F401  # MOVED
