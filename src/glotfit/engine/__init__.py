"""The training loop and what it stands on. Nothing here names a task."""
