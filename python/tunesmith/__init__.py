"""A self-tuning tensor compiler. `import tunesmith as ort` stands in for ONNX Runtime."""

from importlib import import_module as _import
from typing import TYPE_CHECKING

from tunesmith._errors import Error, RefusedError
from tunesmith._native import VERSION as _VERSION

__version__ = _VERSION

__all__ = [
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "Formula",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "Predictor",
    "RayRunner",
    "RefusedError",
    "RunOptions",
    "Searcher",
    "SessionOptions",
    "SizeReport",
    "Space",
    "TuneReport",
    "compile",
    "disable_telemetry_events",
    "einsum",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "grad",
    "preload_dlls",
    "provider_library",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "tune",
]

if TYPE_CHECKING:
    from tunesmith import backend as backend
    from tunesmith import torch as torch
    from tunesmith._binding import IOBinding, OrtValue
    from tunesmith._descriptions import ModelMetadata, NodeArg
    from tunesmith._environment import (
        disable_telemetry_events,
        enable_telemetry_events,
        get_all_providers,
        get_available_providers,
        get_device,
        get_version_string,
        preload_dlls,
        set_default_logger_severity,
        set_default_logger_verbosity,
    )
    from tunesmith._formula import Formula, compile, einsum, grad
    from tunesmith._native import Space
    from tunesmith._options import (
        ExecutionMode,
        ExecutionOrder,
        GraphOptimizationLevel,
        RunOptions,
        SessionOptions,
    )
    from tunesmith._ray import RayRunner
    from tunesmith._replacement import provider_library, replace_onnxruntime
    from tunesmith._search import Predictor, Searcher
    from tunesmith._session import InferenceSession
    from tunesmith._tune import SizeReport, TuneReport, tune
else:
    # The names are imported lazily, so that the command and the measuring worker never load NumPy,
    # whose threads would disturb their timing.
    def __getattr__(name: str) -> object:
        if name in ("backend", "torch"):
            return _import(f"tunesmith.{name}")
        if name in __all__:
            light = ("_environment", "_replacement", "_options")
            for module in (*light, "_session", "_formula", "_tune", "_search", "_ray"):
                if found := getattr(_import(f"tunesmith.{module}"), name, None):
                    return globals().setdefault(name, found)
        raise AttributeError(f"module 'tunesmith' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
