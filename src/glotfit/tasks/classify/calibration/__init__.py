"""Fitting the rules of `decisions.py` to held-out rows: at the end of a run, and in `calibrate`."""
