"""The exceptions, which the native module raises too."""


class Error(Exception):
    """The base class of Tunesmith's errors. The message says what failed and why."""

    __module__ = "tunesmith"


class RefusedError(Error, ValueError):
    """The caller passed a model, an array or an option that is invalid or not supported."""

    __module__ = "tunesmith"
