"""Tunesmith and its peers, each driven through the same command line in a process of its own."""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from .arrays import Arrays


class BenchmarkError(Exception):
    """A command failed, or a contestant's outputs were wrong."""


@dataclass(frozen=True)
class Workload:
    source: Path
    inputs: Path
    threads: int


@dataclass(frozen=True)
class Contestant:
    name: str
    program: tuple[str, ...]
    options: tuple[str, ...] = ()

    def outputs(self, workload: Workload, scratch: Path) -> Arrays:
        path = scratch / "outputs.npz"
        path.unlink(missing_ok=True)
        self._call("run", workload, "--outputs", path)
        with np.load(path) as archive:
            return dict(archive)

    def latency_ms(self, workload: Workload, runs: int) -> float:
        report = self._call("bench", workload, "--runs", runs, "--json")
        return float(json.loads(report)["median_ms"])

    def _call(self, command: str, workload: Workload, *options: object) -> str:
        shared = ("--inputs", workload.inputs, "--threads", workload.threads)
        return execute(*self.program, command, workload.source, *shared, *self.options, *options)


@dataclass(frozen=True)
class Tuning:
    """A finished `tunesmith tune`."""

    winner: Contestant
    trials: int
    seconds: float
    median_compile_ms: float


ONNX_RUNTIME = Contestant("ONNX Runtime", (sys.executable, "-m", "harness.peer", "onnxruntime"))
OPENVINO = Contestant("OpenVINO", (sys.executable, "-m", "harness.peer", "openvino"))


def untuned(scratch: Path) -> Contestant:
    return Contestant("Tunesmith, untuned", (binary(),), ("--db", str(scratch / "missing.db")))


def tune(workload: Workload, budget: str, scratch: Path, *options: str) -> Tuning:
    """Tunes into a fresh database."""
    label = " ".join([workload.source.name, "--threads", str(workload.threads), *options])
    print(f"tuning for {budget}: {label}", file=sys.stderr)
    database = ("--db", str(Path(mkdtemp(dir=scratch)) / "tuning.db"))
    limits = ("--budget", budget, "--threads", workload.threads)
    report = json.loads(
        execute(binary(), "tune", workload.source, *limits, *database, *options, "--json")
    )
    winner = Contestant("Tunesmith, tuned", (binary(),), database)
    return Tuning(winner, report["trials"], report["seconds"], report["median_compile_ms"])


def binary() -> str:
    return os.environ["TUNESMITH_BIN"]


def execute(*arguments: object) -> str:
    """Runs a command to its end and returns its standard output."""
    command = [str(argument) for argument in arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise BenchmarkError(
            f"`{shlex.join(command)}` exited with {result.returncode}:\n{result.stderr}"
        )
    return result.stdout
