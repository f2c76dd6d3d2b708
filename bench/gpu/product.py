"""Runs the `tunesmith` binary."""

import array
import ast
import json
import math
import subprocess
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CUDA = ("--target", "cuda")


class CommandError(Exception):
    pass


def output_of(words: list[object], deadline: float) -> str:
    try:
        done = subprocess.run(
            [str(word) for word in words],
            capture_output=True,
            text=True,
            timeout=deadline - time.monotonic(),
        )
    except subprocess.TimeoutExpired:
        raise CommandError("the time ran out") from None
    if done.returncode != 0:
        raise CommandError(done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}")
    return done.stdout


@dataclass(frozen=True)
class Tunesmith:
    binary: Path
    database: Path
    scratch: Path
    deadline: float

    def call(self, *arguments: object) -> str:
        return output_of([self.binary, *arguments, "--db", self.database], self.deadline)

    def report(self, *arguments: object) -> Any:
        return json.loads(self.call(*arguments, "--json"))

    def error(self, source: object, *options: str) -> float:
        """The relative error of the GPU's output against the CPU's, on the same seeded inputs."""
        paths = [self.scratch / f"{name}.npz" for name in ("cpu", "gpu")]
        self.call("run", source, "--outputs", paths[0])
        self.call("run", source, "--outputs", paths[1], *CUDA, *options)
        wanted, got = map(first_array, paths)
        return math.dist(wanted, got) / math.hypot(*wanted)


def first_array(path: Path) -> list[float]:
    with zipfile.ZipFile(path) as archive:
        data = archive.read(archive.namelist()[0])
    # An .npy file has ten fixed bytes, and then a line that describes its elements.
    header, _, elements = data[10:].partition(b"\n")
    code = {"<f4": "f", "<i4": "i"}[ast.literal_eval(header.decode())["descr"]]
    return list(array.array(code, elements))
