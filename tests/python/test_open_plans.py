"""One plan serves every shape, and earlier calls have no say in a result."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from samples import parse
from test_shapes import Pair, encoder, normal

import tunesmith


def network():
    return parse(
        """g (float[B, 3, H, W] x) => (float[B, 8] y) <int64[2] sides = {2, 3}> {
            a = Conv<pads = [3, 3, 3, 3], strides = [2, 2]>(x, stem)
            b = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(a)
            c = Conv<pads = [1, 1, 1, 1]>(b, middle)
            d = Relu(c)
            e = Add(d, b)
            f = ReduceMean<keepdims = 0>(e, sides)
            y = MatMul(f, head)
        }""",
        stem=normal(32, 3, 7, 7) / 12,
        middle=normal(32, 32, 3, 3) / 17,
        head=normal(32, 8) / 6,
    )


def random_shapes(*most):
    """A hundred shapes that are at most this large, among them the smallest."""
    sizes = np.random.default_rng(1).integers(1, np.array(most) + 1, (99, len(most)))
    return [*sizes.tolist(), [1] * len(most)]


CASES = {
    "encoder": (lambda: encoder(136), [(b, t, 136) for b, t in random_shapes(4, 150)]),
    "network": (network, [(b, 3, h, w) for b, h, w in random_shapes(2, 70, 70)]),
}


def plans_compiled(session):
    return session._runner.native.plans_compiled()


@pytest.mark.parametrize("case", CASES)
def test_a_hundred_shapes_need_one_plan(case):
    model, shapes = CASES[case]
    pair = Pair(model())
    for shape in shapes:
        pair.run(x=normal(*shape))
    assert plans_compiled(pair.ours) == 1


@pytest.mark.parametrize("case", CASES)
def test_an_input_gives_the_same_bits_whatever_came_before(case):
    model, shapes = CASES[case]
    model, inputs = model(), [normal(*shape) for shape in shapes[-12:]]
    forwards, backwards = (tunesmith.InferenceSession(model, threads=2) for _ in range(2))
    first = [forwards.run(None, {"x": x})[0] for x in inputs]
    second = [backwards.run(None, {"x": x})[0] for x in reversed(inputs)]
    for a, b in zip(first, reversed(second), strict=True):
        assert a.tobytes() == b.tobytes()


def peak_megabytes():
    with Path("/proc/self/status").open() as status:
        return next(int(line.split()[1]) for line in status if "VmHWM" in line) >> 10


def test_long_attention_does_not_store_its_scores():
    session = tunesmith.InferenceSession(encoder(16), threads=2)
    x = normal(1, 16384, 16)
    session.run(None, {"x": x[:, :9]})
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_megabytes()
    (y,) = session.run(None, {"x": x})
    # The scores would take 1,024 MB. Each thread holds only a block of their rows.
    assert peak_megabytes() - before < 256
    assert np.isfinite(y).all()
    assert plans_compiled(session) == 1


def saved_product(folder, is_external):
    """A model whose result for no rows depends on a weight, and the path that it is saved at."""
    weight = normal(300, 300)
    model = parse(
        """g (float[N, 300] x) => (float[300] y) <int64[1] rows = {0}> {
            total = ReduceSum<keepdims = 0>(x, rows)
            ones = Exp(total)
            y = MatMul(ones, w)
        }""",
        w=weight,
    )
    path = folder / "model.onnx"
    onnx.save(onnx.load_from_string(model), path, save_as_external_data=is_external, location="w")
    return path, weight


@pytest.mark.parametrize("is_external", [False, True])
def test_freed_weights_are_read_again_from_a_deleted_file(tmp_path, is_external):
    path, weight = saved_product(tmp_path, is_external)
    session = tunesmith.InferenceSession(path)
    session.run(None, {"x": normal(2, 300)})
    for file in [path, tmp_path / "w"]:
        file.unlink(missing_ok=True)
    (y,) = session.run(None, {"x": normal(0, 300)})
    np.testing.assert_allclose(y, weight.sum(0), atol=1e-3)


def test_weights_are_never_read_from_a_file_that_was_overwritten(tmp_path):
    path, _ = saved_product(tmp_path, is_external=True)
    session, x = tunesmith.InferenceSession(path), normal(2, 300)
    (before,) = session.run(None, {"x": x})
    (tmp_path / "w").write_bytes(os.urandom(300 * 300 * 4))
    assert session.run(None, {"x": x})[0].tobytes() == before.tobytes()
    with pytest.raises(ValueError, match="their file has changed"):
        session.run(None, {"x": normal(0, 300)})
