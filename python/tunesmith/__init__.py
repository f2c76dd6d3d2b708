"""A self-tuning tensor compiler. `import tunesmith as ort` stands in for ONNX Runtime."""

from importlib import import_module as _import
from typing import TYPE_CHECKING

from tunesmith._errors import Error, RefusedError
from tunesmith._native import VERSION as _VERSION

__version__ = _VERSION

__all__ = [
    "Error",
    "ExecutionMode",
    "Formula",
    "GraphOptimizationLevel",
    "InferenceSession",
    "NodeArg",
    "Predictor",
    "RayRunner",
    "RefusedError",
    "Searcher",
    "SessionOptions",
    "SizeReport",
    "Space",
    "TuneReport",
    "compile",
    "einsum",
    "get_available_providers",
    "get_device",
    "tune",
]

if TYPE_CHECKING:
    from tunesmith import backend as backend
    from tunesmith._compatibility import (
        ExecutionMode,
        GraphOptimizationLevel,
        NodeArg,
        SessionOptions,
        get_available_providers,
        get_device,
    )
    from tunesmith._formula import Formula, compile, einsum
    from tunesmith._native import Space
    from tunesmith._ray import RayRunner
    from tunesmith._search import Predictor, Searcher
    from tunesmith._session import InferenceSession
    from tunesmith._tune import SizeReport, TuneReport, tune
else:
    # The names are imported lazily, so that the command and the measuring worker never load NumPy,
    # whose threads would disturb their timing.
    def __getattr__(name: str) -> object:
        if name == "backend":
            return _import("tunesmith.backend")
        if name in __all__:
            for module in ("_compatibility", "_session", "_formula", "_tune", "_search", "_ray"):
                if found := getattr(_import(f"tunesmith.{module}"), name, None):
                    return globals().setdefault(name, found)
        raise AttributeError(f"module 'tunesmith' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
