"""The least work that a formula needs, done by the plain loops of probes.c."""

import ctypes
from pathlib import Path

from ..arrays import Arrays
from ..formulas import matmul_terms
from .native import bound, build
from .session import Session, unwritten

AVX2_LANES = 8


def library() -> ctypes.CDLL:
    return build("probes.c", "-march=native", "-fopenmp")


def copy(_source: Path, inputs: Arrays, _threads: int) -> Session:
    """Copies `X`."""
    x, probes = inputs["X"], library()
    y = unwritten(*x.shape)
    ways = ["copy_memcpy", "copy_stores", "copy_streaming"]
    return Session([bound(probes, way, y, x, x.size) for way in ways])


def read(_source: Path, inputs: Arrays, _threads: int) -> Session:
    """Reads `A` and `B`."""
    a, b, probes = inputs["A"], inputs["B"], library()
    return Session([bound(probes, "read_pair", a, b, a.size, apart) for apart in (0, 1)])


def fma(_source: Path, inputs: Arrays, _threads: int) -> Session:
    """Does as many multiply-adds as the product of `A` and `B`, on registers."""
    instructions = matmul_terms(inputs["A"], inputs["B"]) // AVX2_LANES
    return Session([bound(library(), "fma_avx2", instructions, 0.7)])
