"""Runs each fixture database under this release and under the release that wrote it."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import median

from ..contestants import BenchmarkError, Workload, execute
from ..method import alternate, check, speedup
from ..models import from_zoo
from ..page import Row, announced, table
from ..rivals import ONNX_RUNTIME
from ..settings import BENCH, Settings
from ..tunesmith import Tunesmith, built_at, device

FIXTURES = BENCH.parent / "crates" / "tunesmith" / "tests" / "fixtures"
CASES = sorted(path.stem for path in FIXTURES.glob("*.db"))
# Every fixture is a tuning of this network with these settings.
NETWORK, THREADS, OPTIONS = "dqn", 1, ("--target", "avx2")
MIN_SPEED_RATIO = 0.95
TURN_MS = 200
HEADER = ["fixture", "tasks with a record", "ms", "× its own release"]


def measure(settings: Settings) -> str:
    rows: list[Row] = []
    workload = Workload(*from_zoo(NETWORK, settings.scratch), THREADS)
    reference = ONNX_RUNTIME.outputs(workload, settings.scratch)
    for name in settings.chosen(CASES):
        fixture = FIXTURES / f"{name}.db"
        new = Tunesmith("this release", as_if_tuned_here(fixture, settings.scratch), OPTIONS)
        old = replace(new, name="its own release", program=str(release_of(fixture)))
        used = [
            release.call("show", workload, "--stage", "expr").count("(tuned)")
            for release in (new, old)
        ]
        for release in (new, old):
            check(release, workload, reference, settings.scratch)
        times = alternate([(new, workload), (old, workload)], settings.rounds, TURN_MS)
        ratio = speedup(*times)
        cells = [f"{used[0]} of {used[1]}", f"{median(times[0]):.3f}", f"{ratio:.2f}"]
        rows.append(announced([name, *cells]))
        if ratio.median < MIN_SPEED_RATIO or not 0 < used[1] <= used[0]:
            raise BenchmarkError(
                f"{name} has lost records, or over {1 - MIN_SPEED_RATIO:.0%} of its speed"
            )
    return table(HEADER, rows)


def as_if_tuned_here(fixture: Path, scratch: Path) -> Path:
    copy = Path(shutil.copy(fixture, scratch))
    with closing(sqlite3.connect(copy)) as connection, connection:
        for name in ("winners", "layouts"):
            connection.execute(f"UPDATE {name} SET device = ?", [device()])
    return copy


def release_of(fixture: Path) -> Path:
    """The binary of the commit that added the fixture."""
    git = ("git", "-C", BENCH.parent)
    commit = execute(*git, "log", "-1", "--diff-filter=A", "--format=%H", "--", fixture).strip()
    return built_at(commit)
