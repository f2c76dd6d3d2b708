"""Tunesmith as a contestant, through its command line."""

import json
import math
import os
import sqlite3
import sys
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from .contestants import Contestant, Timer, Timing, Workload, execute
from .settings import BENCH, WORK


@dataclass(frozen=True)
class Tunesmith(Contestant):
    database: Path
    options: tuple[str, ...] = ()
    """Options that are passed to every command."""
    without: str = ""
    """A graph pass, or the shipped winners, to leave out."""
    expected_ms: float | None = None
    """The latency that `tune` reported. It spares a run to find how many calls fit in a turn."""
    program: str | None = None
    """The binary to run, if it is not this checkout's."""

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
    layers: list[dict[str, Any]]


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
    """Tunes once into a fresh database.

    `options` are for every command, `search` only for `tune`.
    """
    label = " ".join([workload.source.name, "--threads", str(workload.threads), *options, *search])
    print(f"tuning for {budget}: {label:.200}", file=sys.stderr)
    database = Path(mkdtemp(dir=scratch)) / "tuning.db"
    winner = Tunesmith("Tunesmith, tuned", database, options, without)
    report = json.loads(winner.call("tune", workload, "--budget", budget, *search, "--json"))
    winner = replace(winner, expected_ms=report["after_ms"])
    keys = ("trials", "seconds", "median_compile_ms", "layers")
    return Tuning(winner, *(report[key] for key in keys))


def nodes_off_the_rule(tuned: Tunesmith) -> str:
    """How many nodes the layout solver moved from the default layout, or a dash if it never ran."""
    with closing(sqlite3.connect(tuned.database)) as connection:
        row = connection.execute("SELECT sides FROM layouts").fetchone()
    return str(sum(word != "bb" for word in row[0].split())) if row else "–"


@cache
def built(package: str, variable: str, file: str = "") -> str:
    """Builds a Cargo package and returns its binary or `file`, unless the variable names one."""
    if chosen := os.environ.get(variable):
        return chosen
    manifest = BENCH.parent / "Cargo.toml"
    print(f"building {package}", file=sys.stderr)
    execute("cargo", "build", "--release", "-p", package, "--manifest-path", manifest)
    target = Path(os.environ.get("CARGO_TARGET_DIR") or manifest.with_name("target"))
    return str(target / "release" / (file or package))


def built_at(revision: str) -> Path:
    """The binary of an earlier commit, built on first use."""
    git = ("git", "-C", BENCH.parent)
    commit = execute(*git, "rev-parse", "--verify", f"{revision}^{{commit}}").strip()
    folder = WORK / "releases" / commit
    program = folder / "target" / "release" / "tunesmith"
    if not program.exists():
        print(f"building {commit} in {folder}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        execute(*git, "archive", "--output", folder / "source.tar", commit)
        execute("tar", "-xf", folder / "source.tar", "-C", folder)
        build = ("build", "--release", "--locked", "--manifest-path", folder / "Cargo.toml")
        execute("cargo", *build, CARGO_TARGET_DIR=str(folder / "target"))
    return program


def binary() -> str:
    return built("tunesmith", "TUNESMITH_BIN")


def device() -> str:
    """This processor, as the database names it."""
    return str(json.loads(execute(binary(), "doctor", "--json"))["device"])
