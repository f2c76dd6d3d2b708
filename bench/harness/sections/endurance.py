"""Memory in the course of many inferences, and of a long tuning."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

from ..contestants import BenchmarkError
from ..page import Row, announced, table
from ..settings import Settings
from ..tunesmith import binary

COMMANDS = {
    "inferences": "bench zoo:dqn --runs 100000",
    "tuning": "tune zoo:resnet18 --budget 10m",
}
CASES = list(COMMANDS)
PARTS = 5
SAMPLE_SECONDS = 0.2
HEADER = ["command", *(f"MB in fifth {part + 1}" for part in range(PARTS))]


def measure(settings: Settings) -> str:
    rows: list[Row] = []
    for name in settings.chosen(CASES):
        command = [binary(), *COMMANDS[name].split(), "--db", str(settings.scratch / f"{name}.db")]
        samples = []
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            while process.poll() is None:
                samples.append(resident_bytes(process.pid))
                time.sleep(SAMPLE_SECONDS)
        if process.returncode or len(samples) < PARTS:
            raise BenchmarkError(
                f"`{COMMANDS[name]}` ended early, with status {process.returncode}"
            )
        step = len(samples) // PARTS
        medians = [median(samples[part * step :][:step]) / 1e6 for part in range(PARTS)]
        rows.append(
            announced([f"`{COMMANDS[name]}`", *(f"{megabytes:.0f}" for megabytes in medians)])
        )
    return f"Resident memory, workers included.\n\n{table(HEADER, rows)}"


def resident_bytes(process: int) -> int:
    """The resident memory of a process and its descendants, any of which may exit meanwhile."""
    total, folder = 0, Path("/proc") / str(process)
    with suppress(OSError, IndexError):
        total += 1024 * int((folder / "status").read_text().split("VmRSS:")[1].split()[0])
        for children in folder.glob("task/*/children"):
            total += sum(resident_bytes(int(child)) for child in children.read_text().split())
    return total
