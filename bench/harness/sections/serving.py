"""ResNet-18 in AVX2, in batches, and from a cold start."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median

from ..contestants import Workload
from ..method import alternate, check, footprint, speedup
from ..models import from_zoo, in_batches
from ..page import Row, announced, table
from ..rivals import ONNX_RUNTIME, OPENVINO
from ..settings import Settings
from ..tunesmith import Tunesmith, binary, tune

CASES = ["resnet18"]
BATCH = 10
TURN_MS = 300
HARNESS = Path(__file__).resolve().parent.parent
AVX2_OPENVINO = replace(OPENVINO, environment={"ONEDNN_MAX_CPU_ISA": "AVX2"})
MEMORY = ["peak MB", "growth of the weights, MB", "ONNX Runtime's peak MB", "less its imports"]


def measure(settings: Settings) -> str:
    tables: list[list[Row]] = [[], [], []]
    for threads in settings.threads:
        workload = Workload(*from_zoo("resnet18", settings.scratch), threads)
        tuned = tune(workload, settings.model_budget, settings.scratch).winner
        for rows, cells in zip(tables, (in_avx2, batched, from_cold), strict=True):
            rows.append(announced([threads, *cells(tuned, workload, settings)]))
    return "\n\n".join(
        [
            f"With `--target avx2` and `--budget {settings.variant_budget}`:",
            table(["threads", "tuned ms", "OpenVINO in AVX2, ms", "× OpenVINO"], tables[0]),
            f"Batch 1 tuned for {settings.model_budget}, and batch {BATCH} for "
            f"{settings.variant_budget}; ms for each image:",
            table(["threads", "batch 1", f"batch {BATCH}", "× batch 1"], tables[1]),
            f"`tunesmith run` after `--budget {settings.model_budget}`:",
            table(["threads", "seconds to the first result", *MEMORY], tables[2]),
        ]
    )


def checked_tuning(workload: Workload, settings: Settings, *options: str) -> Tunesmith:
    tuned = tune(workload, settings.variant_budget, settings.scratch, *options).winner
    check(tuned, workload, ONNX_RUNTIME.outputs(workload, settings.scratch), settings.scratch)
    return tuned


def in_avx2(_tuned: Tunesmith, workload: Workload, settings: Settings) -> Row:
    contestants = [checked_tuning(workload, settings, "--target", "avx2"), AVX2_OPENVINO]
    ours, theirs = alternate([(who, workload) for who in contestants], settings.rounds, TURN_MS)
    return [f"{median(ours):.1f}", f"{median(theirs):.1f}", f"{speedup(ours, theirs):.2f}"]


def batched(tuned: Tunesmith, workload: Workload, settings: Settings) -> Row:
    larger = Workload(*in_batches(workload.source, workload.inputs, BATCH), workload.threads)
    entries = [(tuned, workload), (checked_tuning(larger, settings), larger)]
    single, whole = alternate(entries, settings.rounds, TURN_MS)
    each = [ms / BATCH for ms in whole]
    return [f"{median(single):.2f}", f"{median(each):.2f}", f"{speedup(each, single):.2f}"]


def from_cold(tuned: Tunesmith, workload: Workload, settings: Settings) -> Row:
    def median_footprint(*command: object) -> list[float]:
        runs = [footprint(*command) for _ in range(settings.rounds)]
        return [median(column) for column in zip(*runs, strict=True)]

    source, inputs, threads = workload.source, workload.inputs, workload.threads
    flags = ("--inputs", inputs, "--threads", threads, "--db", tuned.database)
    seconds, peak = median_footprint(binary(), "run", source, *flags)
    script = (sys.executable, "-P", HARNESS / "first_result.py")
    theirs, imports = (
        median_footprint(*script, source, inputs, threads)[1],
        median_footprint(*script)[1],
    )
    packed = re.findall(r"(\d+) bytes of weights", tuned.call("show", workload, "--stage", "graph"))
    sizes = [peak, int(packed[0]) - source.stat().st_size, theirs, theirs - imports]
    return [f"{seconds:.2f}", *(f"{size / 1e6:.0f}" for size in sizes)]
