"""A classical model on single rows, and on a whole table."""

import time
from statistics import median

import numpy as np

from ..arrays import Arrays
from .runtime import Figures, Session

# How many calls are timed at each number of rows.
CALLS = {1: 2000, 10_000: 10}


def run(session: Session, inputs: Arrays, saved_outputs: Arrays | None) -> Figures:
    figures: Figures = {}
    for rows, calls in CALLS.items():
        seconds = []
        for call in range(calls):
            # Each call gets other rows, or the processor would learn their paths through the trees.
            feeds = {"X": inputs["X"][call : call + 1] if rows == 1 else inputs["X"]}
            start = time.perf_counter()
            labels, scores = session.run(None, feeds)
            seconds.append(time.perf_counter() - start)
        figures[f"{rows}_ms"] = 1e3 * median(seconds)
        if saved_outputs is not None:
            plain = [[*row.values()] if isinstance(row, dict) else row for row in scores]
            saved_outputs |= {f"labels {rows}": labels + 1, f"scores {rows}": np.array(plain)}
    return figures
