"""Every formula in examples/ against the NumPy reference that the benchmarks use too."""

import sys
from pathlib import Path

import numpy as np
import pytest
from support import KERNEL_TOLERANCE, MODEL_TOLERANCE, assert_close

sys.path.append(str(Path(__file__).parent.parent / "bench"))

from harness.examples import EXAMPLES, FOLDER


def test_every_example_has_a_reference():
    with_loops = (Path(__file__).parent / "python" / "test_ordered_formulas.py").read_text()
    names = {path.stem for path in FOLDER.glob("*.te")}
    assert {name for name in names if f'example("{name}"' not in with_loops} == EXAMPLES.keys()


@pytest.mark.parametrize("name", EXAMPLES)
def test_matches_numpy(tunesmith, name):
    example = EXAMPLES[name]
    inputs = example.inputs()
    expected = {key: exact.astype(np.float32) for key, exact in example.outputs(inputs).items()}
    tolerance = MODEL_TOLERANCE if example.several_stages else KERNEL_TOLERANCE
    assert_close(tunesmith.run(example.source, inputs), expected, tolerance)
