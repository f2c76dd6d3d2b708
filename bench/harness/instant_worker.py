"""A fake worker that answers at once without timing, to measure the tuner's own throughput."""

import json
import random
import subprocess
import sys


def reply(kind: str) -> object:
    return {
        "select": {"selected": {"seconds": 1e-3}},
        "time": {"timed": {"ratio": random.uniform(1, 3), "compile_seconds": 0}},
        "race": {"raced": {"ratios": [1]}},
        "check": "correct",
    }[kind]


if __name__ == "__main__":
    # Let the real worker send the greeting. With no input, it then exits.
    subprocess.run([sys.argv[1], "worker"], stdin=subprocess.DEVNULL, check=True)
    for line in sys.stdin:
        print(json.dumps(reply(line.split('"', 2)[1])), flush=True)
