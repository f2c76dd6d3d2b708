"""Tunes the common layers, and replaces this device's shipped winners with theirs."""

import argparse
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from . import common_layers
from .contestants import BenchmarkError, execute
from .settings import BENCH
from .tunesmith import binary, device

SHIPPED = BENCH.parent / "crates" / "compile" / "shipped" / "defaults.jsonl"


def winners(name: str, thread_counts: list[str], budget: str, scratch: Path) -> list[str]:
    model, file = common_layers.write(name, scratch), scratch / f"{name}.jsonl"
    database = ("--db", scratch / f"{name}.db")
    for threads in thread_counts:
        print(f"tuning for {budget}: {name} --threads {threads}", file=sys.stderr)
        execute(binary(), "tune", model, "--threads", threads, "--budget", budget, *database)
    execute(binary(), "db", "export", file, "--model", model, *database)
    # Keep only the layers that multiply by weights. The others take too little time to matter.
    return [line for line in file.read_text().splitlines() if " * W0[" in line]


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/ship", description=__doc__)
    parser.add_argument("--budget", default="30s", help="for each network and thread count")
    parser.add_argument("--threads", default="1,2", help="thread counts, separated by commas")
    arguments = parser.parse_args()
    this_device = device()
    lines = [
        line
        for line in SHIPPED.read_text().splitlines()
        if json.loads(line)["device"] != this_device
    ]
    with TemporaryDirectory() as scratch:
        for name in common_layers.NETWORKS:
            lines += winners(name, arguments.threads.split(","), arguments.budget, Path(scratch))
    SHIPPED.write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
