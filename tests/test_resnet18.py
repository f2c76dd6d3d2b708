"""A whole network against ONNX Runtime, before and after tuning."""

import onnx
import pytest
from support import MODEL_TOLERANCE, assert_close, normal, reference


@pytest.fixture
def model(tunesmith, tmp_path):
    path = tmp_path / "resnet18.onnx"
    tunesmith.call("zoo", "save", "resnet18", path)
    return path


@pytest.fixture
def inputs(model):
    (image,) = onnx.load(model).graph.input
    return normal(**{image.name: (1, 3, 224, 224)})


def test_the_saved_model_is_valid_onnx(model):
    onnx.checker.check_model(model, full_check=True)


@pytest.mark.parametrize("threads", [1, 2])
def test_untuned_matches_onnxruntime(tunesmith, model, inputs, threads):
    outputs = tunesmith.run(model, inputs, "--threads", threads)
    assert_close(outputs, reference(model, inputs), MODEL_TOLERANCE)


def test_tuned_matches_onnxruntime(tunesmith, model, inputs):
    report = tunesmith.report("tune", model, "--budget", "15s", "--threads", 2)
    assert report["trials"] > 0
    outputs = tunesmith.run(model, inputs, "--threads", 2)
    assert_close(outputs, reference(model, inputs), MODEL_TOLERANCE)
