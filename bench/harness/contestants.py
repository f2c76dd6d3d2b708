"""What the method asks of Tunesmith and of its peers."""

import os
import shlex
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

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
class Timing:
    """The medians of one turn."""

    call_ms: float
    kernel_ms: float
    """Without layout conversions if the turn was profiled, on a GPU without the copies to and
    from it, and otherwise the whole call again."""


Timer = Callable[[float], Timing]
"""Warms up, then times calls for about so many milliseconds, and at least one. Nothing of the
contestant runs once it has returned."""


@dataclass(frozen=True)
class Contestant(ABC):
    name: str

    @abstractmethod
    def timer(self, workload: Workload, profile: bool) -> AbstractContextManager[Timer]: ...

    @abstractmethod
    def write_outputs(self, workload: Workload, path: Path) -> None: ...

    def outputs(self, workload: Workload, scratch: Path) -> Arrays:
        path = scratch / "outputs.npz"
        path.unlink(missing_ok=True)
        self.write_outputs(workload, path)
        with np.load(path) as archive:
            return dict(archive)


def execute(*arguments: object, **variables: str) -> str:
    """Runs a command to its end and returns its standard output."""
    command = [str(argument) for argument in arguments]
    environment = os.environ | variables
    result = subprocess.run(command, capture_output=True, text=True, check=False, env=environment)
    if result.returncode != 0:
        raise BenchmarkError(
            f"`{shlex.join(command)}` exited with {result.returncode}:\n{result.stderr}"
        )
    return result.stdout
