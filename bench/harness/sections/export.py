"""An exported network, linked into its example program, against `tunesmith bench`."""

import math
import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np

from ..contestants import Contestant, Timer, Timing, Workload, execute
from ..method import alternate, check, speedup
from ..models import from_zoo
from ..page import Row, announced, table
from ..rivals import ONNX_RUNTIME
from ..settings import Settings
from ..tunesmith import Tunesmith, tune

CASES = ["resnet18"]
TURN_MS = 300
HEADER = ["threads", "network", "exported ms", "`bench` ms", "× `bench`"]


@dataclass(frozen=True)
class Example(Contestant):
    """The `example.c` of a network with one input and one output."""

    folder: Path
    output_shape: tuple[int, ...]

    @classmethod
    def of(cls, tuned: Tunesmith, workload: Workload, output_shape: tuple[int, ...]) -> "Example":
        folder = tuned.database.with_name("exported")
        tuned.call("export", workload, "--out", folder)
        sources = [folder / "example.c", folder / "libmodel.a"]
        execute("cc", "-O2", *sources, "-lm", "-lpthread", "-o", folder / "example")
        with np.load(workload.inputs) as archive:
            (array,) = archive.values()
        array.tofile(folder / "input")
        return cls("the exported library", folder, output_shape)

    def timer(self, workload: Workload, _profile: bool) -> AbstractContextManager[Timer]:
        call_ms = self._time(workload, 1).call_ms
        return nullcontext(lambda ms: self._time(workload, math.ceil(ms / call_ms)))

    def write_outputs(self, workload: Workload, path: Path) -> None:
        self._time(workload, 1)
        output = np.fromfile(self.folder / "output", np.float32)
        np.savez(path, output=output.reshape(self.output_shape))

    def _time(self, workload: Workload, runs: int) -> Timing:
        files = [self.folder / "input", self.folder / "output"]
        printed = execute(self.folder / "example", workload.threads, runs, *files)
        (ms,) = map(float, re.findall(r"median (\S+) ms", printed))
        return Timing(ms, ms)


def measure(settings: Settings) -> str:
    rows: list[Row] = []
    for threads in settings.threads:
        for name in settings.chosen(CASES):
            workload = Workload(*from_zoo(name, settings.scratch), threads)
            reference = ONNX_RUNTIME.outputs(workload, settings.scratch)
            tuned = tune(workload, settings.operator_budget, settings.scratch).winner
            contestants = [Example.of(tuned, workload, reference["output"].shape), tuned]
            for contestant in contestants:
                check(contestant, workload, reference, settings.scratch)
            times = alternate(
                [(contestant, workload) for contestant in contestants], settings.rounds, TURN_MS
            )
            medians = [f"{median(rounds):.2f}" for rounds in times]
            rows.append(announced([threads, name, *medians, f"{speedup(*times):.2f}"]))
    return f"Tuned with `--budget {settings.operator_budget}`.\n\n{table(HEADER, rows)}"
