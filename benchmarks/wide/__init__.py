"""Every command beside its fastest peer. To add a row, write a function under `@case` from `race.py`."""
