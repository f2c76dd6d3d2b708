"""The zoo's networks against ONNX Runtime. ResNet-18 has a file of its own."""

import numpy as np
import onnx
import pytest
from support import MODEL_TOLERANCE, assert_close, normal, reference

INPUTS = {
    "mobilenet": normal(input=(1, 3, 224, 224)),
    "lstm": {"input": np.random.default_rng(0).integers(10_000, size=(35, 1), dtype=np.int64)},
    "dqn": normal(input=(1, 4, 84, 84)),
    "dcgan": normal(input=(1, 100, 1, 1)),
}


@pytest.mark.parametrize("name", INPUTS)
def test_a_saved_network_is_valid_and_matches_onnxruntime(tunesmith, tmp_path, name):
    model, inputs = tmp_path / f"{name}.onnx", INPUTS[name]
    tunesmith.call("zoo", "save", name, model)
    onnx.checker.check_model(model, full_check=True)
    expected = reference(model, inputs)
    for threads in [1, 2]:
        assert_close(tunesmith.run(model, inputs, "--threads", threads), expected, MODEL_TOLERANCE)
