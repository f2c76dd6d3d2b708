"""Compares a tuning over a range with a tuning for one length, at lengths the first never timed."""

from dataclasses import replace
from statistics import median

import numpy as np

from ..contestants import Workload
from ..method import alternate, check, speedup
from ..models import exported
from ..page import Row, announced, table
from ..rivals import ONNX_RUNTIME
from ..settings import Settings
from ..tunesmith import tune, untuned

CASES = ["minilm"]
RANGE = ("--dim", "batch_size=1", "--dim", "sequence_length=16..512")
LENGTHS = [23, 100, 181, 400]
# The range is tuned at this many lengths, so its budget is this many times that of one length.
TUNED_LENGTHS = 6
TURN_MS = 200
HEADER = ["threads", "length", "ms", "× tuned alone", "× untuned"]


def measure(settings: Settings) -> str:
    (model, inputs), scratch = exported("minilm"), settings.scratch
    budget = settings.operator_budget
    range_budget = " ".join([budget] * TUNED_LENGTHS)
    rows: list[Row] = []
    for threads in settings.threads:
        ranged = tune(Workload(model, inputs, threads), range_budget, scratch, search=RANGE).winner
        for length in LENGTHS:
            resized = scratch / f"minilm-{length}.npz"
            with np.load(inputs) as archive:
                arrays = {name: np.resize(array, (1, length)) for name, array in archive.items()}
            np.savez(resized, allow_pickle=False, **arrays)
            workload = Workload(model, resized, threads)
            tuned_alone = tune(workload, budget, scratch, search=("--inputs", str(resized))).winner
            contestants = [replace(ranged, expected_ms=None), tuned_alone, untuned(scratch)]
            check(contestants[0], workload, ONNX_RUNTIME.outputs(workload, scratch), scratch)
            entries = [(contestant, workload) for contestant in contestants]
            borrowed, *others = alternate(entries, settings.rounds, TURN_MS)
            ratios = [f"{speedup(borrowed, other):.2f}" for other in others]
            rows.append(announced([threads, length, f"{median(borrowed):.1f}", *ratios]))
    preamble = (
        f"A length alone was tuned for {budget}, and the range for {TUNED_LENGTHS} times that."
    )
    return f"{preamble}\n\n{table(HEADER, rows)}"
