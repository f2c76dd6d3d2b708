"""Exported loops, branches and recurrent layers, which must give a session's bits."""

import shutil
import subprocess

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import MODEL_TOLERANCE, assert_close, normal, reference, save

from tunesmith import InferenceSession

CROSS = "aarch64-linux-gnu-gcc"
TARGETS = ["native", "c"]

LSTM = """g (float[T, B, 3] x, int32[B] lengths)
    => (float[T, 2, B, 96] y, float[2, B, 96] h, float[2, B, 96] c) {
    y, h, c = LSTM<hidden_size = 96, direction = "bidirectional">(x, w, r, , lengths)
}"""

# For each row, from the last: if its sum is positive, a loop adds to the state until that is large.
NESTED = """g (float[T, N] x, float[N] h, int64 trips)
    => (float[N] last, float[T, N] y, int64[T] counts)
    <float zero = {0}, float limit = {9}, int64 none = {0}, int64 one = {1}, bool yes = {1}> {
    last, y, counts = Scan<num_scan_inputs = 1, scan_input_directions = [1],
        body = rows (float[N] p, float[N] row) => (float[N] q, float[N] r, int64 count) {
        total = ReduceSum<keepdims = 0>(row)
        positive = Greater(total, zero)
        r, count = If<
            then_branch = t () => (float[N] t1, int64 t2) {
                step = Abs(row)
                t1, t2 = Loop<body = l (int64 i, bool on, float[N] v, int64 n)
                    => (bool again, float[N] u, int64 made) {
                    u = Add(v, step)
                    made = Add(i, one)
                    most = ReduceMax<keepdims = 0>(u)
                    again = Less(most, limit)
                }>(trips, yes, p, none)
            },
            else_branch = f () => (float[N] f1, int64 f2) {
                f1 = Identity(p)
                f2 = Neg(one)
            }
        >(positive)
        q = Sin(r)
    }>(h, x)
}"""

# The loop has no count, so only its condition or a bad index ends it.
CHASE = """g (int64[N] links, int64 start) => (int64 end) <int64 zero = {0}, bool yes = {1}> {
    end = Loop<body = b (int64 i, bool on, int64 at) => (bool again, int64 next) {
        next = Gather(links, at)
        again = Greater(next, zero)
    }>("", yes, start)
}"""


def saved(text, folder, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return save(model, folder)


def lstm(folder):
    weights = normal(w=(2, 384, 3), r=(2, 384, 96))
    return saved(LSTM, folder, w=weights["w"], r=weights["r"] / 16)


def lstm_inputs(steps, batch):
    return normal(x=(steps, batch, 3)) | {"lengths": np.linspace(steps, 1, batch).astype(np.int32)}


class Library:
    """A model that is exported and linked with its example program."""

    def __init__(self, tunesmith, model, target, **dims):
        self.tunesmith, self.model, self.is_foreign = tunesmith, model, target == "neon"
        flags = ["--target", target, "--threads", 2, *(f"--dim={d}={n}" for d, n in dims.items())]
        flags += ["--cc", "cc -march=native"] * (target == "c")
        tunesmith.call("export", model, "--out", tunesmith.folder, *flags)
        if not self.is_foreign:
            self.session = InferenceSession(model, target=target, threads=2, dims=dims)
        compiler = [CROSS, "-static"] if self.is_foreign else ["cc"]
        build = [*compiler, "example.c", "libmodel.a", "-lpthread", "-lm"]
        subprocess.run(build, cwd=tunesmith.folder, check=True)

    def call(self, dims, inputs, outputs=()):
        """Runs twice, so that the second run finds what the first left in the arena."""
        for name, array in inputs.items():
            array.tofile(self.tunesmith.folder / name)
        program = [*["qemu-aarch64"] * self.is_foreign, "./a.out"]
        command = [*program, *map(str, dims), "2", "2", *inputs, *outputs]
        return subprocess.run(
            command, cwd=self.tunesmith.folder, capture_output=True, text=True, timeout=300
        )

    def check(self, dims, inputs):
        expected = reference(self.model, inputs)
        result = self.call(dims, inputs, expected)
        assert result.returncode == 0, result.stderr
        outputs = {
            name: np.fromfile(self.tunesmith.folder / name, array.dtype).reshape(array.shape)
            for name, array in expected.items()
        }
        assert_close(outputs, expected, MODEL_TOLERANCE)
        if not self.is_foreign:
            for name, array in zip(outputs, self.session.run(None, inputs), strict=True):
                assert outputs[name].tobytes() == array.tobytes(), name
        return outputs


@pytest.mark.parametrize("target", TARGETS)
def test_an_lstm_is_exported_for_any_number_of_steps(tunesmith, tmp_path, target):
    library = Library(tunesmith, lstm(tmp_path), target)
    for steps, batch in [(1, 1), (8, 2), (131, 17)]:
        library.check([steps, batch], lstm_inputs(steps, batch))


@pytest.mark.parametrize("target", TARGETS)
def test_a_long_lstm_is_exported_with_fixed_shapes(tunesmith, tmp_path, target):
    library = Library(tunesmith, lstm(tmp_path), target, T=300, B=3)
    library.check([], lstm_inputs(300, 3))


@pytest.mark.parametrize("target", [*TARGETS, "neon"])
def test_exported_regions_nest_and_follow_their_data(tunesmith, tmp_path, target):
    if target == "neon" and not all(map(shutil.which, [CROSS, "qemu-aarch64"])):
        pytest.skip(f"needs {CROSS} and QEMU")
    library, counts = Library(tunesmith, saved(NESTED, tmp_path), target), set()
    for rows, size, trips in [(1, 1, 3), (9, 5, 2**62), (12, 70, 2), (6, 3, 0), (6, 3, -4)]:
        inputs = normal(x=(rows, size), h=(size,)) | {"trips": np.array(trips)}
        counts.update(library.check([rows, size], inputs)["counts"].tolist())
    # The other arm was taken, and the loop was skipped, ran to its count, and ended early.
    assert counts > {-1, 0, 2, 3}


def test_an_index_out_of_range_ends_an_exported_loop(tunesmith, tmp_path):
    library = Library(tunesmith, saved(CHASE, tmp_path), "native")
    library.check([4], {"links": np.array([0, 3, -1, 2]), "start": np.array(1)})
    result = library.call([3], {"links": np.array([0, 2, 7]), "start": np.array(1)})
    assert (result.returncode, result.stderr) == (1, "an index in the inputs is out of range\n")


def test_a_loop_that_grows_its_state_is_refused_by_name(tunesmith, tmp_path):
    model = saved(
        """g (float[2] x, int64 trips) => (float[?] y) <bool yes = {1}> {
            y = Loop<body = b (int64 i, bool on, float[?] v) => (bool again, float[?] u) {
                again = Identity(on)
                u = Concat<axis = 0>(v, x)
            }>(trips, yes, x)
        }""",
        tmp_path,
    )
    assert "(Loop)" in tunesmith.refusal("export", model, "--out", "library")
