"""Errors that the user can fix. Each message names the location, the cause and the fix."""


class IstpError(Exception):
    """The base class. The CLI prints its message without a traceback."""


class TableError(IstpError):
    """A table or a data directory is malformed."""


class AudioError(IstpError):
    """An utterance's audio cannot be read."""


class TextError(IstpError):
    """A transcript cannot be converted to phones."""


class ConfigError(IstpError):
    """A config key is unknown or has an invalid value."""


class ModelError(IstpError):
    """A model cannot be loaded, trained or run on this input."""


class StepError(IstpError):
    """A step's inputs are missing or stale, or have a mismatched fingerprint."""
