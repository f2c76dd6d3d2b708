"""Python runs this as it starts under `tunesmith exec`, which puts this folder on its path."""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path


def _load(name: str, folders: list[str]) -> None:
    spec = PathFinder.find_spec(name, folders)
    if spec and spec.loader:
        module = sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(module)


_here = Path(__file__).parent
sys.path[:] = [folder for folder in sys.path if Path(folder) != _here]
# The program's Python need not have the package, and must not see its neighbours.
_load("tunesmith", [str(_here.parents[1])])
sys.modules["tunesmith"].replace_onnxruntime()
# This file hides any other of its name.
_load("sitecustomize", sys.path)
