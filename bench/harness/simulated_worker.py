"""A worker that sleeps in place of measuring, and logs what it spent its time on.

Its arguments are a real worker's greeting, the seconds of one trial, and a folder for the log.
"""

import json
import os
import random
import sys
import time
from pathlib import Path

# What each request takes, in trials.
COSTS = {"select": 0.5, "time": 1.0, "race": 5.0, "check": 3.0, "probe": 0.5}


def reply(kind: str, seconds: float) -> object:
    return {
        "select": {"selected": {"seconds": seconds / 8}},
        "time": {"timed": {"ratio": random.uniform(0.98, 2), "compile_seconds": 0}},
        "race": {"raced": {"ratios": [random.uniform(0.98, 1.05)]}},
        "check": "correct",
        "probe": {"probed": [[1e-9, 1e11], [4e-9, 5e10], [2e-8, 3e10], [1e-7, 1e10]]},
    }[kind]


if __name__ == "__main__":
    greeting, seconds, folder = sys.argv[1], float(sys.argv[2]), sys.argv[3]
    print(greeting, flush=True)
    with Path(folder, f"{os.getpid()}.log").open("w", buffering=1) as log:
        for line in sys.stdin:
            kind, start = line.split('"', 2)[1], time.monotonic()
            length = seconds * COSTS[kind] * random.uniform(0.5, 1.5)
            print(kind, start, start + length, file=log)
            time.sleep(length)
            print(json.dumps(reply(kind, seconds)), flush=True)
