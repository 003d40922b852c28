"""Errors that the user can fix. A message gives the fact, the likely cause and the next step."""


class GlotfitError(Exception):
    """Base of every error that glotfit raises on purpose."""


class DataError(GlotfitError):
    """Input that is missing, unreadable, ambiguous or has nothing to learn."""


class SettingsError(GlotfitError):
    """An option that is unknown, out of range or at odds with another."""


class ModelError(GlotfitError):
    """A model that cannot be found, loaded or used for the task."""


class RunError(GlotfitError):
    """A run folder that cannot be created, opened or continued."""


class Interrupted(GlotfitError):
    """A signal stopped training. The run was saved and can be resumed."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number
