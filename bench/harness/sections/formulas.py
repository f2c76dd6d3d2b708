"""Recurrences, scatters and gradients, beside what a researcher would write in PyTorch or Numba."""

import json
from statistics import median
from typing import Any

from ..contestants import execute
from ..method import over_fastest
from ..packages import search_path
from ..page import Row, announced, table
from ..rivals import pytorch_python
from ..settings import Settings

CASES = [
    "scan",
    "scan-backward",
    "viterbi",
    "time-warping",
    "n-body",
    "segment-sum",
    "convolution-gradients",
]
GROWING = ["scan", "segment-sum"]
BUDGET_SECONDS = 10
HEADER = ["operator", "sizes", "untuned ms", "tuned ms", "peers' ms", "× the fastest peer"]


def measure(settings: Settings) -> str:
    rows, growth = list[Row](), list[Row]()
    for name in settings.chosen(CASES):
        result = run(settings, name, "--budget", BUDGET_SECONDS, "--rounds", settings.rounds)
        untuned, tuned = (result["times"].pop(key) for key in ("untuned", "tuned"))
        peers = ", ".join(f"{peer} {median(ms):.3g}" for peer, ms in result["times"].items())
        ratio = over_fastest(tuned, *result["times"].values())
        own = [f"{median(ms):.3g}" for ms in (untuned, tuned)]
        rows.append(announced([name, result["sizes"], *own, peers, f"{ratio:.2f}"]))
    for name in settings.chosen(GROWING):
        small, large = (run(settings, name, "--scale", scale) for scale in (1, 10))
        growth.append([name, *(f"{large[key] / small[key]:.1f}" for key in ("ms", "bytes"))])
    return "\n\n".join(
        [
            f"On 2 threads, each tuned for {BUDGET_SECONDS} s.",
            table(HEADER, rows),
            "Untuned, with ten times the input. Memory is what the calls add to the peak.",
            table(["operator", "× the time", "× the memory"], growth),
        ]
    )


def run(settings: Settings, *arguments: object) -> dict[str, Any]:
    variables = {"PYTHONPATH": search_path(), "TUNESMITH_DB": str(settings.scratch / "formulas.db")}
    script = (pytorch_python(), "-P", "-m", "formulas")
    return dict(json.loads(execute(*script, *arguments, **variables)))
