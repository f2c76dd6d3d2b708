"""Clients that make one call, or many calls that each have a different input shape."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from ..arrays import Arrays
from .runtime import Figures, Session, timed

CALLS = 100
BATCHES = range(1, 9)
LENGTHS = range(4, 257)
SIDES = range(96, 513)
# The voice detector takes a row for each 512 samples at 16 kHz, so these are 1 to 300 seconds.
WINDOWS = range(32, 9377)

Feeds = Callable[[Arrays], Iterable[Arrays]]
"""Makes the inputs of each call from the model's saved inputs."""


def run(feeds: Feeds, session: Session, inputs: Arrays, saved_outputs: Arrays | None) -> Figures:
    """Times only the calls, and not the making of their inputs."""
    total_ms = 0.0
    for call, feed in enumerate(feeds(inputs)):
        outputs, ms = timed(partial(session.run, None, feed))
        total_ms += ms
        if saved_outputs is not None:
            saved_outputs |= {
                f"call {call}, output {n}": array.copy() for n, array in enumerate(outputs)
            }
    return {"calls_ms": total_ms}


def once(inputs: Arrays) -> Iterator[Arrays]:
    yield inputs


def texts(inputs: Arrays) -> Iterator[Arrays]:
    for shape in distinct_sizes(BATCHES, LENGTHS):
        yield {name: np.resize(array, shape) for name, array in inputs.items()}


def images(inputs: Arrays) -> Iterator[Arrays]:
    for height, width in distinct_sizes(SIDES, SIDES):
        yield {"input": np.resize(inputs["input"], (1, 3, height, width))}


def clips(inputs: Arrays) -> Iterator[Arrays]:
    """faster-whisper passes up to 10,000 windows in one call, starting from a state of zeros."""
    rows = inputs["input"]
    for (windows,) in distinct_sizes(WINDOWS):
        yield inputs | {"input": np.resize(rows, (windows, rows.shape[1]))}


def distinct_sizes(*axes: range) -> Iterator[list[int]]:
    """Yields a seeded random size from each axis, for each call. No combination repeats."""
    counts = [len(axis) for axis in axes]
    for draw in np.random.default_rng(0).choice(math.prod(counts), CALLS, replace=False):
        yield [axis[n] for axis, n in zip(axes, np.unravel_index(draw, counts), strict=True)]
