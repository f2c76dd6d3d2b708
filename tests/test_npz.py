"""Inputs and outputs as NumPy itself writes and reads them."""

import numpy as np
import pytest
from onnx.helper import make_node
from support import assert_close, build_model, normal, save

INPUTS = normal(pixels=(3, 4, 5))
PIXELS = INPUTS["pixels"]


@pytest.fixture
def model(tmp_path):
    return save(build_model([make_node("Relu", ["pixels"], ["y"])], INPUTS, {}), tmp_path)


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "given.npz"


def save_alone(path, pixels):
    with path.open("wb") as file:
        np.save(file, pixels)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed, save_alone])
@pytest.mark.parametrize(
    "array",
    [PIXELS, np.asfortranarray(PIXELS), PIXELS.astype(">f4"), PIXELS.astype(np.float64)],
    ids=["row-major", "fortran", "big-endian", "float64"],
)
def test_every_encoding_gives_the_same_result(tunesmith, model, archive, write, array):
    write(archive, pixels=array)
    assert_close(tunesmith.run_file(model, archive), {"y": np.maximum(PIXELS, 0)}, tolerance=0)


@pytest.mark.parametrize(
    "arrays",
    [
        pytest.param({"pixels": PIXELS.astype(np.float64) * 1e100}, id="beyond float32"),
        pytest.param({"pixels": PIXELS.astype(np.int64)}, id="int64"),
        pytest.param({"pixels": PIXELS.astype(object)}, id="pickled"),
        pytest.param({"pixels": PIXELS.reshape(5, 4, 3)}, id="other shape"),
        pytest.param({"image": PIXELS}, id="other name"),
    ],
)
def test_a_wrong_array_is_refused_by_name(tunesmith, model, archive, arrays):
    np.savez(archive, **arrays)
    assert "pixels" in tunesmith.refusal("run", model, "--inputs", archive)


def test_a_truncated_file_is_refused_by_name(tunesmith, model, archive):
    np.savez(archive, **INPUTS)
    archive.write_bytes(archive.read_bytes()[:200])
    assert archive.name in tunesmith.refusal("run", model, "--inputs", archive)


def test_a_lone_array_cannot_stand_for_two_inputs(tunesmith, archive, tmp_path):
    inputs = INPUTS | {"mask": PIXELS}
    model = save(build_model([make_node("Mul", list(inputs), ["y"])], inputs, {}), tmp_path)
    save_alone(archive, PIXELS)
    assert "pixels, mask" in tunesmith.refusal("run", model, "--inputs", archive)


def test_a_lone_output_is_written_as_npy(tunesmith, model, archive, tmp_path):
    np.savez(archive, **INPUTS)
    tunesmith.call("run", model, "--inputs", archive, "--outputs", tmp_path / "o.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "o.npy"), np.maximum(PIXELS, 0), strict=True)


def test_two_outputs_do_not_fit_an_npy(tunesmith, tmp_path):
    source = tmp_path / "two.te"
    source.write_text("def two(A: f32[2]) -> Y, Z { Y[i] = A[i]\n Z[i] = -A[i] }")
    assert "Y, Z" in tunesmith.refusal("run", source, "--outputs", tmp_path / "o.npy")
    assert not (tmp_path / "o.npy").exists()


def test_float64_is_rounded_only_for_an_input_of_f32(tunesmith, tmp_path):
    source, values = tmp_path / "both.te", np.array([0.1, 1 + 2**-40])
    source.write_text("def f(A: f64[2], B: const f32[2]) -> Y { Y[i] = A[i] - f64(B[i]) }")
    result = tunesmith.run(source, {"A": values, "B": values})["Y"]
    np.testing.assert_array_equal(result, values - values.astype(np.float32), strict=True)
