"""Creates a session, runs a client on it, and prints the client's figures as JSON."""

import argparse
import json
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..arrays import Arrays
from . import calls, generation, language, tables
from .runtime import Figures, Session, peak_mb, timed

CLIENTS: dict[str, Callable[[Session, Arrays, Arrays | None], Figures]] = {
    "generation": generation.run,
    "language": language.run,
    "tables": tables.run,
    "first-answer": partial(calls.run, calls.once),
    "texts": partial(calls.run, calls.texts),
    "images": partial(calls.run, calls.images),
    "clips": partial(calls.run, calls.clips),
}


def constructor(package: str, model: Path, threads: int, database: Path) -> Callable[[], Session]:
    """Returns a function that opens a session.

    It imports only the chosen runtime, since the other would add to the measured memory.
    """
    if package == "onnxruntime":
        return partial(import_module("..peers.ort", __package__).start, model, threads)
    if package == "llama_cpp":
        return partial(import_module("..peers.llama", __package__).Session, model, threads)
    session = import_module(package).InferenceSession
    return partial(session, str(model), threads=threads, db=str(database))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("client", choices=CLIENTS)
    parser.add_argument("package", choices=["tunesmith", "onnxruntime", "llama_cpp"])
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path)
    parser.add_argument("threads", type=int)
    parser.add_argument("--outputs", type=Path, help="where to save what the calls returned")
    arguments = parser.parse_args()

    with np.load(arguments.inputs) as archive:
        inputs = dict(archive)
    saved_outputs: Arrays | None = {} if arguments.outputs else None
    with TemporaryDirectory() as folder:
        database = Path(folder) / "missing.db"
        create = constructor(arguments.package, arguments.model, arguments.threads, database)
        session, create_ms = timed(create)
        figures = CLIENTS[arguments.client](session, inputs, saved_outputs)
    if saved_outputs:
        np.savez(arguments.outputs, allow_pickle=False, **saved_outputs)
    print(json.dumps({"create_ms": create_ms, "peak_mb": peak_mb(), **figures}))


if __name__ == "__main__":
    main()
