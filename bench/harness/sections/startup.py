"""The time from opening a session to its first answer, from Python and untuned."""

import sys
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

from ..clients.runtime import Figures
from ..contestants import Workload
from ..method import Spread, rotate, speedup
from ..models import exported
from ..packages import check_client, column, launch, since_opening
from ..page import Row, announced, table
from ..settings import Settings
from . import models

CASES = [*models.CASES, "yolov8n"]
CLIENT = "first-answer"
PROCESSES = ["first", "later"]
PREAMBLE = (
    "The first process finds an empty cache folder, and the later one finds what the first left. "
    "These ratios are of times, so lower is better."
)
RATIOS = [f"{process} ÷ ONNX Runtime" for process in PROCESSES]
HEADER = [
    "threads",
    "model",
    *(f"{process} ms" for process in [*PROCESSES, "ONNX Runtime"]),
    *RATIOS,
    *(f"{process} peak MB" for process in [*PROCESSES, "ONNX Runtime"]),
    "error",
]


def measure(settings: Settings) -> str:
    files = {name: exported(name) for name in settings.chosen(CASES)}
    rows: list[Row] = []
    means: list[Row] = []
    for threads in settings.threads:
        ratios: dict[str, list[Spread]] = {}
        for name, (model, inputs) in files.items():
            ratios[name], cells = compare(Workload(model, inputs, threads), settings)
            rows.append(announced([threads, name, *cells]))
        means += [[threads, *row] for row in summary(ratios)]
    tables = [table(["threads", "models", *RATIOS], means), table(HEADER, rows)]
    return "\n\n".join([PREAMBLE, *tables])


def summary(ratios: dict[str, list[Spread]]) -> list[Row]:
    """The geometric means over the real models, and then each other model by itself."""
    real = [name for name in ratios if name in models.CASES]
    groups = {f"geometric mean of {len(real)} real models": real} if real else {}
    groups |= {name: [name] for name in ratios if name not in real}
    rows: list[Row] = []
    for label, names in groups.items():
        by_process = zip(*(ratios[name] for name in names), strict=True)
        means = [geometric_mean(ratio.median for ratio in spreads) for spreads in by_process]
        rows.append([label, *(f"{mean:.2f}" for mean in means)])
    return rows


def compare(workload: Workload, settings: Settings) -> tuple[list[Spread], Row]:
    """Each process's time divided by ONNX Runtime's, and the row's cells."""
    # The check also brings the model's files into the page cache.
    with TemporaryDirectory(dir=settings.scratch) as cache:
        errors = [check_client(CLIENT, workload, settings.scratch, Path(cache)) for _ in PROCESSES]
    runs = take_rounds(workload, settings)
    times = [since_opening(rounds) for rounds in runs]
    *ours, theirs = times
    ratios = [speedup(theirs, baseline=ms) for ms in ours]
    return ratios, [
        *(f"{median(ms):.0f}" for ms in times),
        *(f"{ratio:.2f}" for ratio in ratios),
        *(f"{median(column(rounds, 'peak_mb')):.0f}" for rounds in runs),
        f"{max(errors):.1e}",
    ]


def take_rounds(workload: Workload, settings: Settings) -> list[list[Figures]]:
    """For each of our processes and then for ONNX Runtime, the figures of each round."""
    print(f"timing {workload.source.name}: {settings.rounds} rounds", file=sys.stderr)

    def turn(package: str, processes: int) -> list[Figures]:
        with TemporaryDirectory(dir=settings.scratch) as cache:
            return [launch(CLIENT, package, workload, cache=Path(cache)) for _ in range(processes)]

    turns = [partial(turn, "tunesmith", len(PROCESSES)), partial(turn, "onnxruntime", 1)]
    by_package = rotate(turns, settings.rounds)
    return [list(runs) for rounds in by_package for runs in zip(*rounds, strict=True)]
