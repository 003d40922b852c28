"""SHIM: until every caller imports glotfit.tokens."""

from glotfit.tokens import Cuts, encode

__all__ = ["Cuts", "encode"]
