"""The exceptions, which the native module raises too."""


class Error(Exception):
    """Something could not be done. The message names the place and the cause."""

    __module__ = "tunesmith"


class RefusedError(Error, ValueError):
    """The fault is in what the caller gave: a model, an array or an option."""

    __module__ = "tunesmith"
