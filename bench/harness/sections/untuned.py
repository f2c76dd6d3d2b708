"""The five networks with an empty database, beside their tuned selves and ONNX Runtime."""

import json
from statistics import geometric_mean, median

from ..contestants import Workload
from ..method import alternate, check, speedup
from ..models import from_zoo
from ..page import Row, announced, table
from ..rivals import ONNX_RUNTIME
from ..settings import Settings
from ..tunesmith import tune, untuned
from .networks import CASES as CASES
from .networks import TURN_MS, milliseconds

HEADER = ["threads", "network", "untuned ms", "× tuned", "× ONNX Runtime", "load ms"]


def measure(settings: Settings) -> str:
    rows: list[Row] = []
    scratch, plain = settings.scratch, untuned(settings.scratch)
    for threads in settings.threads:
        medians = []
        for name in settings.chosen(CASES):
            workload = Workload(*from_zoo(name, scratch), threads)
            check(plain, workload, ONNX_RUNTIME.outputs(workload, scratch), scratch)
            contestants = [
                plain,
                tune(workload, settings.model_budget, scratch).winner,
                ONNX_RUNTIME,
            ]
            ours, *others = alternate(
                [(contestant, workload) for contestant in contestants], settings.rounds, TURN_MS
            )
            ratios = [speedup(ours, other) for other in others]
            medians.append([ratio.median for ratio in ratios])
            reports = (plain.call("bench", workload, "--runs", 1, "--json") for _ in range(3))
            load = median(json.loads(report)["load_ms"] for report in reports)
            cells = [milliseconds(ours), *(f"{ratio:.2f}" for ratio in ratios), f"{load:.0f}"]
            rows.append(announced([threads, name, *cells]))
        means = [f"{geometric_mean(column):.2f}" for column in zip(*medians, strict=True)]
        rows.append([threads, "geometric mean", "", *means, ""])
    return f"Tuned with `--budget {settings.model_budget}`.\n\n{table(HEADER, rows)}"
