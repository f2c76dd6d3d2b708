"""Gathers measurements, and refits the shipped models to them."""

import argparse
import json
import math
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from . import corpus, held_out
from .contestants import BenchmarkError, execute
from .settings import BENCH, WORK
from .tunesmith import built, device

SAMPLES = BENCH / "lab" / "data"
SHIPPED = BENCH.parent / "crates" / "cost" / "shipped"
MINUTES = 20
# Each round but the first measures the candidates that a model fitted to earlier rounds picks.
ROUNDS = 3
# A lower bound on the time to measure one network, so that a round never runs out of networks.
SECONDS_PER_NETWORK = 1.5
# No held-out network is left unmeasured for lack of time.
HELD_OUT_SECONDS = 3600


def lab(*arguments: object) -> Any:
    return json.loads(execute(built("tunesmith-lab", "TUNESMITH_LAB"), *arguments))


def gather(minutes: float) -> None:
    """Replaces this processor's samples, once all rounds have succeeded."""
    seconds = math.ceil(60 * minutes / ROUNDS)
    count = math.ceil(seconds / SECONDS_PER_NETWORK)
    WORK.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=WORK) as name:
        folder = Path(name)
        scoring = held_out.sources(folder)
        for number in range(ROUNDS):
            print(f"gathering for {seconds} s: round {number + 1} of {ROUNDS}", file=sys.stderr)
            networks = [corpus.write(number * count + at, folder) for at in range(count)]
            if number:
                lab("fit", folder, folder)
            options = ["--seconds", seconds, *(["--trees", folder] if number else [])]
            lab("gather", folder, *networks, *options, "--except", *scoring)
        print("measuring the held-out networks", file=sys.stderr)
        lab("gather", folder, *scoring, "--seconds", HELD_OUT_SECONDS, "--held-out")
        SAMPLES.mkdir(exist_ok=True)
        shutil.copy(folder / f"{device()}.jsonl.gz", SAMPLES)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/learn", description=__doc__)
    parser.add_argument("minutes", nargs="?", type=float, default=MINUTES)
    if (minutes := parser.parse_args().minutes) > 0:
        gather(minutes)
    fitted = lab("fit", SAMPLES, SHIPPED)
    print(f"fitted {SHIPPED} to {fitted['samples']} timings of {fitted['tasks']} tasks")


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
