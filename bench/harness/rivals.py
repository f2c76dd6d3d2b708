"""The peers and the probes as contestants. Each stays loaded, and is stopped between its turns."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from .contestants import BenchmarkError, Contestant, Timer, Timing, Workload, execute
from .cpu import has_avx512
from .settings import BENCH, WORK

# Makes glibc keep freed memory, in huge pages, so that a call that allocates has no page faults.
KEEP_MEMORY = f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={2**32}:glibc.malloc.hugetlb=1"


@dataclass(frozen=True)
class Peer(Contestant):
    loader: str
    """The function in `harness.peers` that loads the peer, as `MODULE.FUNCTION`."""
    python: str = sys.executable
    environment: Mapping[str, str] = field(default_factory=dict)
    """`{threads}` in a value stands for the number of threads."""

    @contextmanager
    def timer(self, workload: Workload, profile: bool) -> Iterator[Timer]:
        with self._serving(workload) as ask:
            yield lambda turn_ms: Timing(**ask({"turn_ms": turn_ms, "profile": profile}))

    def write_outputs(self, workload: Workload, path: Path) -> None:
        with self._serving(workload) as ask:
            ask({"outputs": str(path)})

    @contextmanager
    def _serving(self, workload: Workload) -> Iterator[Callable[[object], Any]]:
        arguments = (self.loader, workload.source, workload.inputs, workload.threads)
        variables = {k: v.format(threads=workload.threads) for k, v in self.environment.items()}
        with subprocess.Popen(
            [self.python, "-m", "harness.peers", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=os.environ | variables,
        ) as process:
            try:
                # Wait for the peer to load, so that loading does not overlap another's turn.
                self._ask(process, {})
                yield lambda request: self._ask(process, request)
            finally:
                process.kill()

    def _ask(self, process: "subprocess.Popen[bytes]", request: object) -> Any:
        assert process.stdin is not None
        assert process.stdout is not None
        process.send_signal(signal.SIGCONT)
        with suppress(BrokenPipeError):
            process.stdin.write(f"{json.dumps(request)}\n".encode())
        reply = process.stdout.readline()
        if not reply:
            raise BenchmarkError(f"{self.name} exited with {process.wait()}")
        # Stop the process, so that its idle threads cannot spin during other turns.
        process.send_signal(signal.SIGSTOP)
        return json.loads(reply)


OPENMP = {
    "OMP_NUM_THREADS": "{threads}",
    "MKL_NUM_THREADS": "{threads}",
    "OMP_WAIT_POLICY": "active",
}

# OpenBLAS falls back on AVX2, at half the speed, on some processors that have AVX-512.
BEST_CORE = {"OPENBLAS_CORETYPE": "SkylakeX"} if has_avx512() else {}

ONNX_RUNTIME = Peer("ONNX Runtime", "ort.load")
OPENVINO = Peer("OpenVINO", "ov.load")
NCNN = Peer("ncnn", "ncnn.load", environment=OPENMP | {"GLIBC_TUNABLES": KEEP_MEMORY})
OPENBLAS = Peer(
    "OpenBLAS", "blas.openblas", environment={"OPENBLAS_NUM_THREADS": "{threads}"} | BEST_CORE
)
MKL = Peer("MKL", "blas.mkl", environment=OPENMP)
CLBLAST = Peer("CLBlast", "clblast.shipped")
CLBLAST_TUNED = Peer("CLBlast, tuned", "clblast.tuned")
COPY = Peer("copy", "probes.copy", environment=OPENMP)
READ = Peer("read", "probes.read", environment=OPENMP)
FMA = Peer("FMA", "probes.fma", environment=OPENMP)


def pytorch() -> Peer:
    environment = OPENMP | {"GLIBC_TUNABLES": KEEP_MEMORY}
    return Peer("PyTorch", "pytorch.load", pytorch_python(), environment)


@cache
def pytorch_python() -> str:
    if chosen := os.environ.get("BENCH_EXPORTER_PYTHON"):
        return chosen
    folder = WORK / "exporter"
    if not folder.exists():
        print(f"installing PyTorch, several gigabytes, into {folder}", file=sys.stderr)
    execute(BENCH / "make-venv", folder, BENCH / "requirements-export.txt")
    return str(folder / "bin" / "python")


@cache
def llama_python() -> str:
    install = (BENCH / "make-venv", WORK / "llama", BENCH / "requirements-llama.txt")
    execute(*install, CMAKE_ARGS="-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF")
    return str(WORK / "llama" / "bin" / "python")


@cache
def metaschedule() -> Peer:
    execute(BENCH / "make-venv", WORK / "tvm", BENCH / "requirements-tvm.txt")
    python = str(WORK / "tvm" / "bin" / "python")
    return Peer("TVM", "metaschedule.load", python, {"TVM_NUM_THREADS": "{threads}"})
