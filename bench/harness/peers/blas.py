"""The matrix product `Y = A B`, or a batch of them, by OpenBLAS and by MKL."""

import ctypes
import sys
from functools import partial
from pathlib import Path

import numpy as np

from ..arrays import Array, Arrays
from .native import bound, build
from .session import Session, unwritten

ROW_MAJOR, PLAIN, TRANSPOSED = 101, 111, 112


def operands(inputs: Arrays) -> tuple[Array, Array, Array]:
    a, b = inputs["A"], inputs["B"]
    return a, b, unwritten(*a.shape[:-1], b.shape[-1])


def openblas(_source: Path, inputs: Arrays, _threads: int) -> Session:
    """NumPy calls sgemv for a single row, and sgemm for each product of a batch."""
    a, b, y = operands(inputs)
    return Session([partial(np.matmul, a, b, out=y)], lambda: {"Y": y})


def mkl(_source: Path, inputs: Arrays, _threads: int) -> Session:
    build("vendor.c")
    (path,) = Path(sys.prefix, "lib").glob("libmkl_rt.so.*")
    function = partial(bound, ctypes.CDLL(str(path)))
    a, b, y = operands(inputs)
    *batch, m, k = a.shape
    n = b.shape[-1]
    product = (ROW_MAJOR, PLAIN, PLAIN, m, n, k, 1.0)
    if batch:
        strided = (a, k, m * k, b, n, k * n, 0.0, y, n, m * n, *batch)
        calls = [function("cblas_sgemm_batch_strided", *product, *strided)]
    else:
        calls = [function("cblas_sgemm", *product, a, k, b, n, 0.0, y, n)]
        if m == 1:
            vector = (ROW_MAJOR, TRANSPOSED, k, n, 1.0, b, n, a, 1, 0.0, y, 1)
            calls.append(function("cblas_sgemv", *vector))
    # The first call loads the kernels.
    calls[0]()
    if "libmkl_def." in Path("/proc/self/maps").read_text():
        raise SystemExit("MKL chose its generic kernels: vendor.c does not suit this release")
    return Session(calls, lambda: {"Y": y})
