"""Shapes that change from call to call, against ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from samples import parse

import tunesmith

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


class Pair:
    """Both runtimes on one model."""

    def __init__(self, model, target="native"):
        self.ours = tunesmith.InferenceSession(model, threads=2, target=target)
        self.theirs = onnxruntime.InferenceSession(model)

    def run(self, **feeds):
        found, expected = self.ours.run(None, feeds), self.theirs.run(None, feeds)
        for actual, wanted in zip(found, expected, strict=True):
            assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
            np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4)
        return found


def encoder(width):
    return parse(
        f"""g (float[B, T, {width}] x) => (float[B, T, {width}] y) {{
            q = MatMul(x, w)
            k = Transpose<perm = [0, 2, 1]>(x)
            s = MatMul(q, k)
            p = Softmax(s)
            o = MatMul(p, x)
            y = LayerNormalization(o, scale)
        }}""",
        w=normal(width, width) / width,
        scale=normal(width),
    )


def test_each_length_and_batch_gets_its_own_answer():
    pair = Pair(encoder(136))
    for batch, length in [(1, 128), (1, 1), (3, 7), (1, 600), (2, 33), (1, 2), (1, 3), (3, 7)]:
        pair.run(x=normal(batch, length, 136))
    assert pair.ours.run(None, {"x": normal(2, 0, 136)})[0].shape == (2, 0, 136)


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 >> 20


def test_new_shapes_take_no_more_memory():
    session = tunesmith.InferenceSession(encoder(2048), threads=2)
    session.run(None, {"x": normal(1, 90, 2048)})
    before = resident_megabytes()
    for length in range(2, 82, 2):
        session.run(None, {"x": normal(1, length, 2048)})
    # A copy of the weights for each shape would be 640 MB.
    assert resident_megabytes() - before < 64


def test_an_evicted_plan_is_made_again():
    pair = Pair(
        parse(
            """g (float[600] x, int64[1] step) => (float[?] y)
                <int64[1] zero = {0}, int64[1] end = {600}> {
                y = Slice(x, zero, end, zero, step)
            }"""
        )
    )
    for step in [*range(1, 300), 1, 2]:
        pair.run(x=normal(600), step=np.array([step]))
    assert pair.ours._runner.native.plans_compiled() == 301


def decoder(ending="y = Identity(o)"):
    """One step of attention over a cache, with weights enough for padding to cost little."""
    return parse(
        f"""g (float[1, T, 512] x, float[1, 2, P, 4] past, int64[1, A] mask)
            => (float[?, ?, ?, ?] y, float[1, 2, A, 4] present)
            <int64[4] heads = {{1, -1, 2, 4}}, int64 one = {{1}}, int64[1] zero = {{0}}> {{
            wide = MatMul(x, big)
            flat = MatMul(wide, w)
            split = Reshape(flat, heads)
            q = Transpose<perm = [0, 2, 1, 3]>(split)
            present = Concat<axis = 2>(past, q)
            k = Transpose<perm = [0, 1, 3, 2]>(present)
            s = MatMul(q, k)
            keep = Equal(mask, one)
            low = Constant<value = float {{-1e9}}>()
            masked = Where(keep, s, low)
            p = Softmax(masked)
            o = MatMul(p, present)
            total = Shape<start = 1>(mask)
            {ending}
        }}""",
        big=normal(512, 512) / 22,
        w=normal(512, 8) / 22,
    )


def generate(pair, prompt, tokens):
    past, new = normal(1, 2, 0, 4), prompt
    for _ in range(tokens):
        mask = np.ones((1, past.shape[2] + new), np.int64)
        mask[0, 1::5] = 0
        past, new = pair.run(x=normal(1, new, 512), past=past, mask=mask)[1], 1


def test_a_cache_grows_through_several_bounds_and_starts_again():
    pair = Pair(decoder())
    generate(pair, prompt=1, tokens=140)
    pair.run(
        x=normal(1, 1, 512),
        past=np.full((1, 2, 62, 4), np.nan, np.float32),
        mask=np.ones((1, 63), np.int64),
    )
    generate(pair, prompt=9, tokens=70)


@pytest.mark.parametrize(
    "ending",
    [
        "y = ReduceMean(present, zero)",
        "two = Constant<value_ints = [2]>() y = ReduceMean(present, two)",
        "n = Cast<to = 1>(total) root = Sqrt(n) y = Div(o, root)",
        # A window that stops growing, and every second row.
        "a = Constant<value_ints = [-20]>() b = Constant<value_ints = [2]>()"
        " y = Slice(present, a, total, b)",
        "b = Constant<value_ints = [2]>() y = Slice(present, zero, total, b, b)",
        # One length is unlike its neighbours.
        "odd = Constant<value_ints = [37]>() hit = Equal(total, odd) n = Cast<to = 7>(hit)"
        " ones = Constant<value_ints = [1, 1, 1]>() more = Add(n, one)"
        " times = Concat<axis = 0>(ones, more) y = Tile(o, times)",
        "odd = Constant<value_ints = [37]>() hit = Equal(total, odd)"
        " y = If<then_branch = t () => (float[] a) { a = Neg(o) },"
        " else_branch = e () => (float[] b) { b = Abs(o) }>(hit)",
    ],
)
def test_whatever_depends_on_a_growing_length_stays_right(ending):
    generate(Pair(decoder(ending)), prompt=3, tokens=42)


def test_inputs_that_give_shapes_are_not_taken_for_constants():
    pair = Pair(
        parse(
            """g (float[12] x, int64[2] rows) => (float[?, ?] y) {
                zero = Constant<value_ints = [0]>()
                shape = Add(rows, zero)
                y = Reshape(x, shape)
            }"""
        )
    )
    for rows in [(3, 4), (4, 3), (3, 4), (-1, 1)]:
        pair.run(x=normal(12), rows=np.array(rows))


def test_a_shape_may_depend_on_data():
    pair = Pair(
        parse(
            """g (float[9] x) => (float[?] y, int64[1] count) <float zero = {0}> {
                positive = Greater(x, zero)
                places = NonZero(positive)
                rows = Transpose(places)
                picked = GatherND(x, rows)
                y = Exp(picked)
                count = Shape(y)
            }"""
        )
    )
    for x in [normal(9), normal(9), -np.ones(9, np.float32), np.ones(9, np.float32)]:
        pair.run(x=x)
