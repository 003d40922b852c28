"""SHIM"""

from glotfit.models.packed.incremental import IncrementalDecoder as Decoding

__all__ = ["Decoding"]
