"""A glotfit classifier as a scikit-learn estimator."""

from glotfit.api.estimator import TextClassifier

__all__ = ["TextClassifier"]
