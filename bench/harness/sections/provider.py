"""Tunesmith inside ONNX Runtime, from Python and from C, against Tunesmith by itself."""

import math
import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import median

import numpy as np
import onnx
import onnxruntime

from ..arrays import Arrays
from ..contestants import Contestant, Timer, Timing, Workload, execute
from ..method import alternate, check, speedup
from ..models import exported
from ..page import Row, announced, table
from ..rivals import ONNX_RUNTIME, Peer
from ..settings import BENCH, WORK, Settings
from ..tunesmith import built, tune

CASES = ["resnet50", "minilm"]
TURN_MS = 500
HEADER = ["threads", "model", "`bench` ms", "from Python, × `bench`", "from C, × `bench`"]


@dataclass(frozen=True)
class Example(Contestant):
    """`examples/provider.c`, on a model with one output."""

    program: Path
    variables: dict[str, str]
    reference: Arrays

    def timer(self, workload: Workload, _profile: bool) -> AbstractContextManager[Timer]:
        call_ms = self._time(workload, 1).call_ms
        return nullcontext(lambda ms: self._time(workload, math.ceil(ms / call_ms)))

    def write_outputs(self, workload: Workload, path: Path) -> None:
        self._time(workload, 1)
        ((name, expected),) = self.reference.items()
        output = np.fromfile(self.program.with_name("output"), expected.dtype)
        np.savez(path, allow_pickle=False, **{name: output.reshape(expected.shape)})

    def _time(self, workload: Workload, runs: int) -> Timing:
        inputs: list[object] = []
        with np.load(workload.inputs) as archive:
            # The program takes the inputs in the model's order.
            for number, name in enumerate(input_names(workload.source)):
                array = archive[name]
                array.tofile(path := self.program.with_name(f"input-{number}"))
                inputs += ["x".join(map(str, array.shape)), path]
        model = (self.variables["PROVIDER_LIBRARY"], workload.source, workload.threads, runs)
        output = self.program.with_name("output")
        printed = execute(self.program, *model, output, *inputs, **self.variables)
        (ms,) = map(float, re.findall(r"median (\S+) ms", printed))
        return Timing(ms, ms)


@cache
def input_names(model: Path) -> list[str]:
    return [tensor.name for tensor in onnx.load(model, load_external_data=False).graph.input]


def build_example(scratch: Path) -> Path:
    """Links with the Python package's library. That has no header, so conda-forge gives one."""
    if not (headers := WORK / "onnxruntime-cpp").exists():
        create = ("create", "--yes", "--no-deps", "--prefix", headers, "--channel", "conda-forge")
        execute("micromamba", *create, "onnxruntime-cpp=1.24.2=*_cpu")
    (library,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    (scratch / "libonnxruntime.so.1").symlink_to(library)
    source, include = BENCH.parent / "examples" / "provider.c", "include/onnxruntime/core/session"
    flags = ("-O2", "-I", headers / include, f"-Wl,-rpath,{scratch}")
    execute("cc", *flags, source, library, "-o", scratch / "provider")
    return scratch / "provider"


def measure(settings: Settings) -> str:
    program, rows = build_example(settings.scratch), list[Row]()
    library = built("tunesmith-provider", "TUNESMITH_PROVIDER", "libtunesmith_provider.so")
    for threads in settings.threads:
        for name in settings.chosen(CASES):
            workload = Workload(*exported(name), threads)
            reference = ONNX_RUNTIME.outputs(workload, settings.scratch)
            inputs = ("--inputs", str(workload.inputs))
            tuned = tune(workload, settings.operator_budget, settings.scratch, search=inputs).winner
            variables = {"TUNESMITH_DB": str(tuned.database), "PROVIDER_LIBRARY": library}
            contestants = [
                tuned,
                Peer("the provider from Python", "ort.load_with_provider", environment=variables),
                Example("the provider from C", program, variables, reference),
            ]
            for contestant in contestants:
                check(contestant, workload, reference, settings.scratch)
            entries = [(contestant, workload) for contestant in contestants]
            own, *others = alternate(entries, settings.rounds, TURN_MS)
            ratios = [f"{speedup(times, own):.2f}" for times in others]
            rows.append(announced([threads, name, f"{median(own):.2f}", *ratios]))
    return f"Each file tuned with `--budget {settings.operator_budget}`.\n\n{table(HEADER, rows)}"
