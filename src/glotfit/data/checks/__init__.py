"""The checks behind `glotfit check`. Each yields findings, and none prints or changes a row."""
