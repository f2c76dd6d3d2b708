"""The Python packages of Tunesmith and ONNX Runtime, each under a client in fresh processes."""

import json
import os
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np

from .arrays import Arrays
from .clients.runtime import Figures
from .contestants import Workload, execute
from .method import Rounds, rotate
from .settings import BENCH

PACKAGES = {"Tunesmith": "tunesmith", "ONNX Runtime": "onnxruntime"}


@cache
def search_path() -> str:
    """The clients' PYTHONPATH. Installs the checkout's package, unless another is named."""
    if folder := os.environ.get("TUNESMITH_PYTHONPATH"):
        return os.pathsep.join([folder, str(BENCH)])
    print("building and installing Tunesmith's Python package", file=sys.stderr)
    execute(sys.executable, "-m", "pip", "install", "--force-reinstall", "--no-deps", BENCH.parent)
    return str(BENCH)


def launch(client: str, package: str, workload: Workload, *options: object) -> Figures:
    command = (sys.executable, "-P", "-m", "harness.clients", client, package)
    arguments = (workload.source, workload.inputs, workload.threads, *options)
    return dict(json.loads(execute(*command, *arguments, PYTHONPATH=search_path())))


def outputs(client: str, workload: Workload, scratch: Path) -> list[Arrays]:
    """What the calls return under each package, in runs that are not timed."""
    path, results = scratch / "outputs.npz", []
    for package in PACKAGES.values():
        path.unlink(missing_ok=True)
        launch(client, package, workload, "--outputs", path)
        with np.load(path) as archive:
            results.append(dict(archive))
    return results


def figures(client: str, workload: Workload, rounds: int) -> list[list[Figures]]:
    """For each package, the client's figures in each round."""
    print(f"timing {workload.source.name}: {rounds} rounds", file=sys.stderr)
    return rotate([partial(launch, client, name, workload) for name in PACKAGES.values()], rounds)


def column(runs: list[Figures], key: str) -> Rounds:
    return [run[key] for run in runs]
