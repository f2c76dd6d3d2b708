"""The interface through which Tunesmith and its peers are timed and checked."""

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
    """The median times of one turn, which is one contestant's share of a round."""

    call_ms: float
    kernel_ms: float
    """The time in kernels.

    It excludes layout conversions if the turn was profiled, and copies to and from the device on a
    GPU. Otherwise it equals `call_ms`.
    """


Timer = Callable[[float], Timing]
"""Takes one turn: warms up, then times at least one call, for about the given milliseconds.

None of the contestant's threads runs after it returns.
"""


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
