"""Loads a peer once, then answers each JSON line on standard input with one on standard output."""

import argparse
import json
import sys
from importlib import import_module
from pathlib import Path

import numpy as np

from ..arrays import TOLERANCE, Arrays, relative_error
from .session import Session, aligned, median_ms


def checked_outputs(session: Session) -> Arrays:
    """Returns the outputs of the first way to call the peer, and checks that the others agree."""
    first, *others = session.calls
    first()
    expected = {name: array.copy() for name, array in session.outputs().items()}
    for call in others:
        for array in session.outputs().values():
            array.fill(np.nan)
        call()
        if relative_error(session.outputs(), expected) > TOLERANCE:
            raise SystemExit("two ways to call this peer give different results")
    return expected


def timing(session: Session, turn_ms: float, profile: bool) -> dict[str, float]:
    call_ms = kernel_ms = min(median_ms(call, turn_ms) for call in session.calls) / session.repeats
    if profile and session.profile:
        nodes = session.profile(turn_ms)
        # A profiler adds overhead to each node. That inflates `nodes.kernel_ms` and deflates
        # `remainder`, so taking the smaller one never charges the overhead to the peer.
        remainder = call_ms - nodes.conversion_ms
        kernel_ms = min(nodes.kernel_ms, remainder) if remainder > 0 else nodes.kernel_ms
    return {"call_ms": call_ms, "kernel_ms": kernel_ms}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loader", help="MODULE.FUNCTION in this package")
    parser.add_argument("source", type=Path)
    parser.add_argument("inputs", type=Path)
    parser.add_argument("threads", type=int)
    arguments = parser.parse_args()

    with np.load(arguments.inputs) as archive:
        inputs = {name: aligned(array) for name, array in archive.items()}
    # Import only the chosen peer, because no environment has the packages of every peer.
    module, function = arguments.loader.split(".")
    load = getattr(import_module(f".{module}", __package__), function)
    session: Session = load(arguments.source, inputs, arguments.threads)

    for request in map(json.loads, sys.stdin):
        if "outputs" in request:
            np.savez(request["outputs"], allow_pickle=False, **checked_outputs(session))
        reply = timing(session, **request) if "turn_ms" in request else {}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
