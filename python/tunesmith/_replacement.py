"""Puts Tunesmith in ONNX Runtime's place among the process's modules, or among its providers."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from tunesmith import _errors, _native
from tunesmith._environment import API_VERSION
from tunesmith._notices import log_once

# The modules from which programs import ONNX Runtime's classes, functions and exceptions.
_INNER = ("_pybind_state", "onnxruntime_pybind11_state", "onnxruntime_inference_collection")


class _StandIn(ModuleType):
    """Looks its names up in Tunesmith only when they are used, since most of those load NumPy."""

    def __getattr__(self, name: str) -> object:
        package = import_module("tunesmith")
        if name in _errors.OF_ONNX_RUNTIME:
            return _errors.OF_ONNX_RUNTIME[name]
        if name in package.__all__:
            return getattr(package, name)
        raise AttributeError(f"Tunesmith stands in for {self.__name__}, and has no {name!r}")


def provider_library() -> str:
    """The path to give `onnxruntime.register_execution_provider_library` in a Python program."""
    return _native.__file__


def replace_onnxruntime() -> None:
    """From here on, `import onnxruntime` gives Tunesmith. Call it before importing its clients.

    If ONNX Runtime is installed, its tools in plain Python, like `onnxruntime.quantization`, can
    still be imported.
    """
    if isinstance(loaded := sys.modules.get("onnxruntime"), _StandIn):
        return
    if loaded is not None:
        log_once("onnxruntime was imported before it was replaced, so its importers still use it")
        for name in [name for name in sys.modules if name.startswith("onnxruntime.")]:
            del sys.modules[name]
    installed = PathFinder.find_spec("onnxruntime")
    root = _add("onnxruntime", list((installed and installed.submodule_search_locations) or []))
    vars(root)["__version__"] = API_VERSION
    _add("onnxruntime.capi", [])
    for name in _INNER:
        _add(f"onnxruntime.capi.{name}", None)


def _add(name: str, folders: list[str] | None) -> ModuleType:
    """Registers a module, which is a package if it has `folders`."""
    module = sys.modules[name] = _StandIn(name)
    module.__spec__, module.__file__ = ModuleSpec(name, None), __file__
    module.__spec__.submodule_search_locations = folders
    if folders is not None:
        module.__path__ = folders
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
    return module
