"""What a new sequence length costs MiniLM, from Python and untuned."""

import numpy as np

from ..clients.lengths import EARLY, LENGTHS
from ..clients.runtime import Figures
from ..contestants import Workload
from ..method import Rounds, speedup
from ..models import exported
from ..packages import PACKAGES, check_client, figures
from ..page import Row, announced, table
from ..settings import Settings

CASES = ["minilm"]
HEADER = [
    "threads",
    "engine",
    "ms to create",
    "extra ms, median",
    "95th percentile",
    "largest",
    f"MB after {EARLY}",
    f"MB after {LENGTHS}",
    "repeated calls, s",
    "× ONNX Runtime",
    "error",
]


def measure(settings: Settings) -> str:
    rows: list[Row] = []
    for threads in settings.threads:
        workload = Workload(*exported("minilm"), threads)
        error = check_client("lengths", workload, settings.scratch)
        sweeps = figures("lengths", workload, rounds=1)
        # A whole sweep is too long for a turn.
        turns = figures("early-lengths", workload, settings.rounds)
        ratio = speedup(*map(totals, turns))
        ends = [[f"{ratio:.2f}", f"{error:.1e}"], ["1", "reference"]]
        for name, (sweep,), end in zip(PACKAGES, sweeps, ends, strict=True):
            rows.append(announced([threads, name, *cells(sweep), *end]))
    return table(HEADER, rows)


def totals(runs: list[Figures]) -> Rounds:
    return [sum(run["repeated_ms"]) for run in runs]


def cells(sweep: Figures) -> Row:
    extra = np.subtract(sweep["first_ms"], sweep["repeated_ms"])
    return [
        f"{sweep['create_ms']:.0f}",
        *(f"{ms:.1f}" for ms in np.percentile(extra, [50, 95, 100])),
        *(f"{sweep[key]:.0f}" for key in ("early_mb", "late_mb")),
        f"{sum(sweep['repeated_ms']) / 1e3:.1f}",
    ]
