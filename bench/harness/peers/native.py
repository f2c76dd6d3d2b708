"""Building the C files beside this one, and calling C with little overhead."""

import ctypes
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..arrays import Array
from .session import Call


def build(name: str, *flags: str) -> ctypes.CDLL:
    """Compiles and loads a file. Libraries that are loaded later see its symbols."""
    with TemporaryDirectory() as folder:
        library = Path(folder) / "library.so"
        source = Path(__file__).with_name(name)
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", *flags, source, "-o", library], check=True)
        return ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


def bound(library: ctypes.CDLL, function: str, *arguments: int | float | Array) -> Call:
    """A call of a function that takes `int`, `float` and pointers, converted beforehand."""

    def convert(argument: int | float | Array) -> object:
        if isinstance(argument, np.ndarray):
            # Unlike a bare address, this keeps the array alive.
            return argument.ctypes.data_as(ctypes.c_void_p)
        return ctypes.c_float(argument) if isinstance(argument, float) else argument

    return partial(library[function], *map(convert, arguments))
