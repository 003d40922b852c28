"""The stages of `train` and `resume`: setting a run up, and fitting it."""
