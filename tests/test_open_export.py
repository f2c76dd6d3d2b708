"""ONNX models that are exported once, with open dimensions, and called at several sizes."""

import ctypes
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from support import MODEL_TOLERANCE, assert_close, normal, reference, save

OUT_OF_RANGE, CONDITION_FAILED = 3, 4
CROSS = "aarch64-linux-gnu-gcc"

# The table of positions limits the length, and the mask is as long as the past and the new rows.
DECODER = """decoder
    (float[batch, length, 4] x, float[batch, past, 4] earlier, float[batch, 1, total] mask)
    => (float[batch, length, total] weights, float[batch, total, 4] keys)
    <float[1, 200, 1] table = {POSITIONS}, int64[1] zero = {0}, int64[1] one = {1}> {
    length = Shape<start = 1, end = 2>(x)
    positions = Slice(table, zero, length, one)
    placed = Add(x, positions)
    keys = Concat<axis = 1>(earlier, placed)
    columns = Transpose<perm = [0, 2, 1]>(keys)
    scores = MatMul(placed, columns)
    masked = Add(scores, mask)
    weights = Softmax(masked)
}""".replace("POSITIONS", ", ".join(str(n / 200) for n in range(200)))


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')


def exported(tunesmith, model, *flags):
    """The header of the model's library, and a function that gives the status for some sizes."""
    tunesmith.call("export", model, "--out", "library", *flags)
    folder = tunesmith.folder / "library"

    def status(*dims):
        library = ctypes.CDLL(folder / "libmodel.so")
        return library.model_shapes((ctypes.c_int64 * len(dims))(*dims), None, None)

    return (folder / "model.h").read_text(), status


@pytest.mark.parametrize("target", ["native", "neon"])
def test_a_decoder_exported_once_matches_onnxruntime_at_any_size(tunesmith, tmp_path, target):
    compiler, launcher = (CROSS, ["qemu-aarch64"]) if target == "neon" else ("cc", [])
    if not all(map(shutil.which, [compiler, *launcher])):
        pytest.skip(f"needs {CROSS} and QEMU")
    model = save(parsed(DECODER), tmp_path)
    tunesmith.call("export", model, "--target", target, "--out", tmp_path)
    build = [compiler, *["-static"] * len(launcher), "example.c", "libmodel.a", "-lpthread", "-lm"]
    subprocess.run(build, cwd=tmp_path, check=True)
    for batch, length, past in [(1, 1, 1), (1, 1, 40), (3, 17, 2), (2, 200, 33)]:
        total = past + length
        inputs = normal(x=(batch, length, 4), earlier=(batch, past, 4), mask=(batch, 1, total))
        expected = reference(model, inputs)
        for name, array in inputs.items():
            array.tofile(tmp_path / name)
        numbers = map(str, [batch, length, past, total, 2, 1])
        command = [*launcher, "./a.out", *numbers, *inputs, "weights", "keys"]
        subprocess.run(command, cwd=tmp_path, check=True, timeout=300)
        outputs = {
            name: np.fromfile(tmp_path / name, np.float32).reshape(array.shape)
            for name, array in expected.items()
        }
        assert_close(outputs, expected, MODEL_TOLERANCE)


def test_the_header_states_the_limits_that_the_library_checks(tunesmith, tmp_path):
    header, status = exported(tunesmith, save(parsed(DECODER), tmp_path), "--dim", "batch=2")
    assert 'dims[0] is "length": from 1 to 200' in header
    assert "Condition: total equals past + length" in header
    assert status(200, 5, 205) == 0
    assert status(0, 5, 5) == status(201, 5, 206) == OUT_OF_RANGE
    assert status(3, 5, 9) == CONDITION_FAILED


def test_a_dimension_may_have_any_name_or_none(tunesmith, tmp_path):
    model = parsed("""f (float[?] z, float[2, n] x) => (float[2, ?, 8] y) <int64[3] to = {0, -1, 8}>
        { y = Reshape(x, to) }""")
    model.graph.input[1].type.tensor_type.shape.dim[1].dim_param = '/ */ "\n#error'
    header, status = exported(tunesmith, save(model, tmp_path))
    assert 'dims[0] is axis 0 of "z"' in header
    assert "Condition: dims[1] is a multiple of 8" in header
    assert [status(3, 16), status(3, 17)] == [0, CONDITION_FAILED]
    subprocess.run(["cc", "-c", "example.c"], cwd=tunesmith.folder / "library", check=True)


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("y = Squeeze(x)", "serves all sizes of its open dimensions; pass `--dim batch=SIZE`"),
        (
            "to = Constant<value_ints = [7, 11]>() y = Reshape(x, to)",
            "pass `--dim batch=SIZE --dim n=SIZE`",
        ),
        ("y = NonZero(x)", "(NonZero)"),
    ],
)
def test_a_model_is_never_exported_for_a_guessed_size(tunesmith, tmp_path, body, says):
    model = parsed(f"f (float[batch, n] x) => (float[?] y) {{ {body} }}")
    model.graph.output[0].ClearField("type")
    model.graph.output[0].type.tensor_type.elem_type = 7 if "NonZero" in body else 1
    assert says in tunesmith.refusal("export", save(model, tmp_path), "--out", "library")
    assert not (tunesmith.folder / "library").exists()
