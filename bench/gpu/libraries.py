"""Finds NVIDIA's libraries on the loader's path, in Python's packages, or in a toolkit."""

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path


def find(name: str, versions: range) -> str | None:
    """The newest library like `libcublas.so.12` that loads."""
    packages = [it for folder in sys.path for it in sorted(Path(folder).glob("nvidia/*/lib"))]
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "lib64")
    for version in reversed(versions):
        file = f"lib{name}.so.{version}"
        for path in [file, *(str(folder / file) for folder in [*packages, toolkit])]:
            with suppress(OSError):
                ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
                return path
    return None
