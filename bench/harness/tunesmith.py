"""Tunesmith as a contestant, through its command line."""

import json
import math
import os
import shutil
import sqlite3
import sys
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

from .contestants import Contestant, Timer, Timing, Workload, execute
from .settings import BENCH


@dataclass(frozen=True)
class Tunesmith(Contestant):
    database: Path
    options: tuple[str, ...] = ()
    """For every command."""
    without: str = ""
    """A graph pass, or the shipped winners, to leave out."""
    expected_ms: float | None = None
    """The latency that `tune` reported, which saves a turn to find it out."""
    program: str | None = None
    """Another release's binary."""

    def timer(self, workload: Workload, profile: bool) -> AbstractContextManager[Timer]:
        call_ms = self.expected_ms or self._time(workload, profile=False, runs=1).call_ms
        return nullcontext(lambda ms: self._time(workload, profile, math.ceil(ms / call_ms)))

    def write_outputs(self, workload: Workload, path: Path) -> None:
        self.call("run", workload, "--inputs", workload.inputs, "--outputs", path)

    def call(self, command: str, workload: Workload, *options: object) -> str:
        shared = ("--threads", workload.threads, "--db", self.database, *self.options)
        arguments = (command, workload.source, *shared, *options)
        return execute(self.program or binary(), *arguments, TUNESMITH_WITHOUT=self.without)

    def _time(self, workload: Workload, profile: bool, runs: int) -> Timing:
        options = ["--inputs", workload.inputs, "--runs", runs, "--json"]
        report = json.loads(self.call("bench", workload, *options, *["--profile"] * profile))
        call_ms = report["median_ms"]
        kernel_ms = report.get("device_ms", call_ms)
        if profile:
            kernel_ms = sum(row["ms"] for row in report["profile"] if not row["conversion"])
        return Timing(call_ms, kernel_ms)


@dataclass(frozen=True)
class Tuning:
    """A finished `tunesmith tune`."""

    winner: Tunesmith
    trials: int
    seconds: float
    median_compile_ms: float | None
    """None if no trial succeeded."""


def untuned(scratch: Path) -> Tunesmith:
    return Tunesmith("Tunesmith, untuned", scratch / "missing.db")


@cache
def tune(
    workload: Workload,
    budget: str,
    scratch: Path,
    *options: str,
    search: tuple[str, ...] = (),
    without: str = "",
) -> Tuning:
    """Tunes once, into a fresh database. The winner keeps `options`, but not `search`."""
    label = " ".join([workload.source.name, "--threads", str(workload.threads), *options, *search])
    print(f"tuning for {budget}: {label}", file=sys.stderr)
    database = Path(mkdtemp(dir=scratch)) / "tuning.db"
    winner = Tunesmith("Tunesmith, tuned", database, options, without)
    report = json.loads(winner.call("tune", workload, "--budget", budget, *search, "--json"))
    winner = replace(winner, expected_ms=report["after_ms"])
    return Tuning(winner, report["trials"], report["seconds"], report["median_compile_ms"])


def with_best_trial(tuned: Tunesmith, primitive: str) -> Tunesmith | None:
    """Tunesmith under the fastest schedule that it tried with a primitive, if there was one."""
    database = tuned.database.with_name(f"{primitive}.db")
    shutil.copyfile(tuned.database, database)
    with closing(sqlite3.connect(database)) as connection, connection:
        # The latest winner counts: see docs/database.md.
        found = connection.execute(
            """INSERT INTO winners
                (task, device, isa, threads, schedule, seconds, release, time, exact, overall)
            SELECT task, device, isa, threads, schedule, seconds, release,
                (SELECT max(time) FROM winners), 0, 1
            FROM trials WHERE seconds IS NOT NULL AND instr(schedule, ?)
            ORDER BY seconds LIMIT 1""",
            [f": {primitive} "],
        ).rowcount
    return replace(tuned, name=f"Tunesmith with {primitive}", database=database) if found else None


def nodes_off_the_rule(tuned: Tunesmith) -> str:
    """How many nodes the layout solver moved, if it ran."""
    with closing(sqlite3.connect(tuned.database)) as connection:
        row = connection.execute("SELECT sides FROM layouts").fetchone()
    return str(sum(word != "bb" for word in row[0].split())) if row else "–"


@cache
def built(package: str, variable: str) -> str:
    """A package's program, unless the environment variable names another."""
    if chosen := os.environ.get(variable):
        return chosen
    manifest = BENCH.parent / "Cargo.toml"
    print(f"building {package}", file=sys.stderr)
    execute("cargo", "build", "--release", "-p", package, "--manifest-path", manifest)
    target = Path(os.environ.get("CARGO_TARGET_DIR") or manifest.with_name("target"))
    return str(target / "release" / package)


def binary() -> str:
    return built("tunesmith", "TUNESMITH_BIN")


def device() -> str:
    """This processor, as the database names it."""
    return str(json.loads(execute(binary(), "doctor", "--json"))["device"])
