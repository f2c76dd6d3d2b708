"""Cases of the contract for numbers in docs/trust.md. `tests/fuzz` tries it at random."""

import numpy as np
import pytest
from samples import parse

import tunesmith

RANDOM = np.random.default_rng(0)
IMAGE = (1, 64, 56, 56)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def session(shape, body, result="float", options=None, **constants):
    """`body` is ONNX text that computes y from x."""
    graph = f"g (float[{', '.join(map(str, shape))}] x) => ({result}[] y) {{ {body} }}"
    constants = {name: np.asarray(value, np.float32) for name, value in constants.items()}
    opened = tunesmith.InferenceSession(parse(graph, **constants), **(options or {}))
    return lambda x: opened.run(None, {"x": np.asarray(x, np.float32)})[0]


def padded_convolution(weights, then="y = Identity(c)", **options):
    return session(IMAGE, f"c = Conv<pads = [1, 1, 1, 1]>(x, w) {then}", w=weights, **options)


def test_neither_padding_nor_an_earlier_call_reaches_a_result():
    weights = normal(64, 64, 3, 3) / 24
    run = session([1, 64, 40, "frames"], "l = Log(x) y = Conv(l, w)", w=weights)
    for frames in range(400, 404):
        assert np.isfinite(run(RANDOM.uniform(1, 2, (1, 64, 40, frames)))).all()
    run(np.full((1, 64, 40, 409), np.nan))
    assert np.isfinite(run(np.ones((1, 64, 40, 406)))).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_pixel_spoils_only_the_outputs_that_read_it(bad):
    run, x = padded_convolution(normal(64, 64, 3, 3) / 24), normal(*IMAGE)
    clean, reads = run(x), np.zeros(IMAGE, bool)
    x[0, 5, 20, 55], reads[:, :, 19:22, 54:] = bad, True
    y = run(x)
    assert (np.isnan(y) if np.isnan(bad) else np.isinf(y)).tolist() == reads.tolist()
    np.testing.assert_allclose(y[~reads], clean[~reads], atol=2e-4)


def test_a_row_keeps_its_accuracy_whatever_the_others_hold():
    w, x = normal(768, 768) / 28, normal(1, 512, 768)
    run = session(x.shape, "p = MatMul(x, w) y = Add(p, b)", w=w, b=np.ones(768))
    expected = x[0, 2:].astype(np.float64) @ w + 1
    x[0, 0], x[0, 1] = 1e6 * x[0, 0], np.nan
    np.testing.assert_allclose(run(x)[0, 2:], expected, atol=1e-4)


def test_zeros_and_signs_are_exact():
    x = normal(*IMAGE)
    x[:, :, 9:30, 14:41] = 0
    inside = np.s_[:, :, 10:29, 15:40]
    energy = padded_convolution(RANDOM.uniform(0, 1, (64, 64, 3, 3)), "y = Sqrt(c)")(x * x)
    assert np.isfinite(energy).all()
    assert not energy[inside].any()
    assert not padded_convolution(np.ones((64, 64, 3, 3)))(x != 0)[inside].any()
    assert not padded_convolution(normal(64, 64, 3, 3), "y = Sign(c)")(x)[inside].any()


def test_a_sum_is_exact_for_a_step_in_a_later_plan():
    x = normal(*IMAGE)
    x[:, :, 9:30, 14:41] = 0
    then = "n = NonZero(c) y = Cast<to = 1>(n)"
    found = padded_convolution(normal(64, 64, 3, 3), then)(x)
    assert found.shape[1] == 64 * (56 * 56 - 19 * 25)


def test_whole_numbers_stay_whole():
    powers = session([31], "p = Pow(two, x) y = Cast<to = 7>(p)", "int64", two=2)
    assert powers(np.arange(31)).tolist() == (2 ** np.arange(31)).tolist()
    w, x = RANDOM.integers(0, 9, (2, 32, 32))
    thirds = session(x.shape, "p = MatMul(x, w) q = Div(p, three) y = Floor(q)", w=w, three=3)
    assert thirds(x).tolist() == (x @ w // 3).tolist()


def test_a_long_sum_is_accurate_after_a_short_one():
    run = session([1, "height", "width"], "y = ReduceMean<keepdims = 0>(x)")
    run(np.ones((1, 360, 640)))
    assert run(np.full((1, 1080, 1920), 0.9)) == pytest.approx(0.9, rel=2e-6)


@pytest.mark.parametrize("exact", [False, True])
def test_subnormals_are_values(exact):
    tiny, options = np.float32(1e-40), {"exact": exact}
    assert session([1], "y = Add(x, x)", options=options)([tiny]) == 2 * tiny
    floored = "p = MatMul(x, w) m = Max(p, tiny) y = Log(m)"
    logarithms = session([1, 8], floored, options=options, w=normal(8, 4), tiny=tiny)
    np.testing.assert_allclose(logarithms(np.zeros((1, 8))), np.log(np.float64(tiny)), rtol=1e-6)


def test_under_exact_even_a_sum_of_products_keeps_subnormals():
    run = session([1, 2], "y = MatMul(x, w)", options={"exact": True}, w=[[0.3], [-0.7]])
    assert run([[1e-40, 0]]) == np.float32(1e-40) * np.float32(0.3)


def test_a_large_scale_does_not_make_terms_overflow():
    w = [[0.7, 0.1], [-0.7, 0.3]]
    run = session([1, 2], "p = MatMul(x, w) y = Div(p, small)", w=w, small=[1e-3, 1])
    assert np.isfinite(run([[2.0**124, 2.0**124]])).all()


BATCH_NORM = "y = BatchNormalization(p, gain, zero, zero, one)"
THREE_SCALES = "a = Mul(p, thirty) b = Mul(a, thirty) y = Mul(b, thirty)"


@pytest.mark.parametrize("scaling", [BATCH_NORM, THREE_SCALES], ids=["computed", "chained"])
def test_scales_that_are_computed_or_chained_do_not_either(scaling):
    w = [[0.7, 0.1], [-0.7, -0.1]]
    constants = {"gain": [1e6, 1], "zero": [0, 0], "one": [1, 1], "thirty": 30}
    run = session([1, 2], f"p = MatMul(x, w) {scaling}", w=w, **constants)
    assert run([[2.0**118, 2.0**118]]).tolist() == [[0, 0]]


def test_nor_do_small_scales_before_a_product():
    chain = "a = Mul(x, small) b = Mul(a, small) c = Mul(b, small) y = MatMul(c, x)"
    x = np.full((8, 8), 2.0**66)
    np.testing.assert_allclose(session([8, 8], chain, small=1 / 16)(x), 2.0**123, rtol=1e-6)


def test_a_huge_divisor_among_other_constants_is_not_inverted():
    formula = tunesmith.compile(
        "def f(X: f32[1, 2], W: f32[2, 2], D: const f32[2]) -> Y"
        "{ Y[i, j] = sum[k](X[i, k] * W[k, j]) / D[1] }"
    )
    x, w, d = (
        np.array(v, np.float32) for v in ([[1, 0]], [[0, 2.0**100], [0.7, -0.7]], [1, 2.0**127])
    )
    assert formula(X=x, W=w, D=d).tolist() == [[0, 2**-27]]
