"""Writes small models to a folder, as seeds for `fuzz/run`: ONNX's node tests and random graphs."""

import sys
import warnings
from pathlib import Path

from moves import random_case
from onnx.backend.test.loader import load_model_tests

MAX_BYTES = 4096

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        models = [case.model for case in load_model_tests(kind="node")]
    for number, model in enumerate(models + [random_case(seed).model() for seed in range(200)]):
        if model.ByteSize() <= MAX_BYTES:
            (folder / str(number)).write_bytes(model.SerializeToString())
