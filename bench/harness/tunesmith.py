"""Tunesmith as a contestant, through its command line."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import mkdtemp

from .contestants import Contestant, Timer, Timing, Workload, execute


@dataclass(frozen=True)
class Tunesmith(Contestant):
    options: tuple[str, ...]
    """For every command."""

    def timer(self, workload: Workload, profile: bool) -> AbstractContextManager[Timer]:
        return nullcontext(partial(self._time, workload, profile))

    def write_outputs(self, workload: Workload, path: Path) -> None:
        self.call("run", workload, "--inputs", workload.inputs, "--outputs", path)

    def call(self, command: str, workload: Workload, *options: object) -> str:
        threads = ("--threads", workload.threads)
        return execute(binary(), command, workload.source, *threads, *self.options, *options)

    def _time(self, workload: Workload, profile: bool, runs: int) -> Timing:
        options = ["--inputs", workload.inputs, "--runs", runs, "--json"]
        report = json.loads(self.call("bench", workload, *options, *["--profile"] * profile))
        call_ms = kernel_ms = report["median_ms"]
        if profile:
            kernel_ms = sum(row["ms"] for row in report["profile"] if not row["conversion"])
        return Timing(call_ms, kernel_ms)


@dataclass(frozen=True)
class Tuning:
    """A finished `tunesmith tune`."""

    winner: Tunesmith
    trials: int
    seconds: float
    median_compile_ms: float


def untuned(scratch: Path) -> Tunesmith:
    return Tunesmith("Tunesmith, untuned", ("--db", str(scratch / "missing.db")))


def tune(
    workload: Workload, budget: str, scratch: Path, *options: str, search: Sequence[str] = ()
) -> Tuning:
    """Tunes into a fresh database. The winner keeps `options`; `search` is for `tune` alone."""
    label = " ".join([workload.source.name, "--threads", str(workload.threads), *options, *search])
    print(f"tuning for {budget}: {label}", file=sys.stderr)
    database = Path(mkdtemp(dir=scratch)) / "tuning.db"
    winner = Tunesmith("Tunesmith, tuned", ("--db", str(database), *options))
    report = json.loads(winner.call("tune", workload, "--budget", budget, *search, "--json"))
    return Tuning(winner, report["trials"], report["seconds"], report["median_compile_ms"])


@cache
def targets(scratch: Path) -> list[str]:
    """The instruction sets that this CPU can run."""
    report = json.loads(execute(binary(), "doctor", *untuned(scratch).options, "--json"))
    return list(report["targets"])


def binary() -> str:
    return os.environ["TUNESMITH_BIN"]
