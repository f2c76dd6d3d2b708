"""The exceptions, which the native module raises too."""


class Error(Exception):
    """The base class of Tunesmith's errors. The message says what failed and why."""

    __module__ = "tunesmith"


class RefusedError(Error, ValueError):
    """The caller passed a model, an array or an option that is invalid or not supported."""

    __module__ = "tunesmith"


# The others stand for those that ONNX Runtime's clients catch.


class FailError(Error):
    """A call failed, or was terminated."""


class InvalidArgumentError(RefusedError):
    """A call's inputs were refused."""


class NoSuchFileError(RefusedError):
    """The model's file does not exist."""


class InvalidModelError(RefusedError, FailError):
    """The model was refused. ONNX Runtime has several exceptions for that."""


class _NeverRaisedError(Error):
    """Stands for the exceptions of other providers, and of features that Tunesmith lacks."""


OF_ONNX_RUNTIME: dict[str, type[Error]] = {
    "InvalidArgument": InvalidArgumentError,
    "NoSuchFile": NoSuchFileError,
    **dict.fromkeys(["Fail", "RuntimeException"], FailError),
    **dict.fromkeys(["InvalidGraph", "InvalidProtobuf", "NotImplemented"], InvalidModelError),
    **dict.fromkeys(
        ["EPFail", "EngineError", "ModelLoaded", "NoModel", "NotFound"], _NeverRaisedError
    ),
}
