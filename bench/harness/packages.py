"""Runs the clients on the Python packages of Tunesmith and ONNX Runtime, in fresh processes."""

import json
import os
import sys
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from .arrays import Arrays, relative_error
from .clients.runtime import Figures
from .contestants import Workload, execute
from .method import Rounds, rotate, tolerated
from .rivals import llama_python
from .settings import BENCH

PACKAGES = {"Tunesmith": "tunesmith", "ONNX Runtime": "onnxruntime"}


@cache
def search_path() -> str:
    """The clients' PYTHONPATH. Installs the checkout, unless TUNESMITH_PYTHONPATH is set."""
    if folder := os.environ.get("TUNESMITH_PYTHONPATH"):
        return os.pathsep.join([folder, str(BENCH)])
    print("building and installing Tunesmith's Python package", file=sys.stderr)
    execute(sys.executable, "-m", "pip", "install", "--force-reinstall", "--no-deps", BENCH.parent)
    return str(BENCH)


def launch(
    client: str, package: str, workload: Workload, *options: object, cache: Path | None = None
) -> Figures:
    """Runs a client in a new process and returns its figures.

    Without a `cache`, Tunesmith gets an empty cache folder, so that no earlier run helps it.
    """
    python = llama_python() if package == "llama_cpp" else sys.executable
    command = (python, "-P", "-m", "harness.clients", client, package)
    arguments = (workload.source, workload.inputs, workload.threads, *options)
    with TemporaryDirectory() as empty:
        variables = {"PYTHONPATH": search_path(), "TUNESMITH_CACHE": str(cache or empty)}
        return dict(json.loads(execute(*command, *arguments, **variables)))


def output_of(
    client: str, package: str, workload: Workload, scratch: Path, cache: Path | None = None
) -> Arrays:
    """What the calls return, in a run that is not timed."""
    path = scratch / "outputs.npz"
    path.unlink(missing_ok=True)
    launch(client, package, workload, "--outputs", path, cache=cache)
    with np.load(path) as archive:
        return dict(archive)


def outputs(
    client: str, workload: Workload, scratch: Path, cache: Path | None = None
) -> list[Arrays]:
    return [output_of(client, name, workload, scratch, cache) for name in PACKAGES.values()]


def check_client(
    client: str, workload: Workload, scratch: Path, cache: Path | None = None
) -> float:
    """Returns Tunesmith's error. A wrong result stops the run, so that it is never timed."""
    error = relative_error(*outputs(client, workload, scratch, cache))
    return tolerated(error, "Tunesmith", workload)


def figures(client: str, workload: Workload, rounds: int) -> list[list[Figures]]:
    """For each package, the client's figures in each round."""
    print(f"timing {workload.source.name}: {rounds} rounds", file=sys.stderr)
    return rotate([partial(launch, client, name, workload) for name in PACKAGES.values()], rounds)


def column(runs: list[Figures], key: str) -> Rounds:
    return [run[key] for run in runs]


def since_opening(runs: list[Figures]) -> Rounds:
    """The milliseconds of opening the session and of all its calls."""
    return [run["create_ms"] + run["calls_ms"] for run in runs]
