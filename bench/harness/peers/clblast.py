"""The matrix product `Y = A B`, or a batch of them, by CLBlast on the first OpenCL device."""

import ctypes
from functools import partial
from pathlib import Path

from ..arrays import Arrays
from .blas import operands
from .native import bound, build
from .session import Call, Session

# Each call queues this many products, so that the device does not wait for the host between them.
QUEUED = 4
# Work-group tiles, threads and vector widths, each for M and N. CLBlast has no entry for PoCL on
# most processors, and these were the best of a sweep there.
TILINGS = [(128, 64, 4, 8, 8, 8), (32, 8, 1, 1, 16, 8), (64, 32, 2, 4, 16, 8)]


def checked(call: Call) -> None:
    if status := call():
        raise SystemExit(f"CLBlast or OpenCL failed with status {status}")


def opened(inputs: Arrays) -> tuple[ctypes.CDLL, Session]:
    library = build("clblast.c", "-Wl,--no-as-needed", "-lclblast", "-lOpenCL")
    a, b, y = operands(inputs)
    *batch, m, k = a.shape
    checked(bound(library, "open_product", a, b, *(batch or [1]), m, b.shape[-1], k))

    def outputs() -> Arrays:
        checked(bound(library, "read_result", y))
        return {"Y": y}

    multiply = partial(checked, bound(library, "multiply", QUEUED))
    return library, Session([multiply], outputs, repeats=QUEUED)


def override(library: ctypes.CDLL, kernel: str, **parameters: int) -> None:
    count = len(parameters)
    names = (ctypes.c_char_p * count)(*(name.encode() for name in parameters))
    values = (ctypes.c_size_t * count)(*parameters.values())
    checked(partial(library.set_parameters, kernel.encode(), count, names, values))


def shipped(_source: Path, inputs: Arrays, _threads: int) -> Session:
    return opened(inputs)[1]


def tuned(_source: Path, inputs: Arrays, _threads: int) -> Session:
    """A session with one way to call for each tiling. CLBlast caches the program of each."""
    library, session = opened(inputs)
    override(library, "GemmRoutine", XGEMM_MIN_INDIRECT_SIZE=1)
    fixed = {"GEMMK": 0, "KREG": 1, "KWG": 16, "KWI": 2, "SA": 0, "SB": 0, "STRM": 0, "STRN": 0}

    def multiply(tiling: tuple[int, ...]) -> None:
        chosen = dict(zip(["MWG", "NWG", "MDIMC", "NDIMC", "VWM", "VWN"], tiling, strict=True))
        override(library, "Xgemm", MDIMA=chosen["MDIMC"], NDIMB=chosen["NDIMC"], **chosen, **fixed)
        session.calls[0]()

    calls = [partial(multiply, tiling) for tiling in TILINGS]
    for call in calls:
        call()
    return Session(calls, session.outputs, repeats=QUEUED)
