"""The examples with recurrences and scatters, against plain loops."""

from pathlib import Path

import numpy as np
import pytest

import tunesmith

EXAMPLES = Path(__file__).parents[2] / "examples"
random = np.random.default_rng(0)


def example(name, **dims):
    return tunesmith.compile((EXAMPLES / f"{name}.te").read_text(), dims=dims)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def test_selective_scan_untuned_and_tuned():
    x, delta, a = normal(2, 37, 21), abs(normal(2, 37, 21)) / 4, -abs(normal(21, 16))
    b, c = normal(2, 2, 37, 16)
    h, ys = np.zeros((2, 21, 16)), []
    for t in range(37):
        h = np.exp(delta[:, t, :, None] * a) * h + (delta * x)[:, t, :, None] * b[:, t, None]
        ys.append((h * c[:, t, None]).sum(-1))
    arguments = {"X": x, "Delta": delta, "A": a, "B": b, "C": c}
    close(example("selective_scan")(**arguments), np.stack(ys, 1))
    report = tunesmith.tune(example("selective_scan"), trials=12, inputs=arguments)
    assert report.trials == 12
    close(example("selective_scan")(**arguments), np.stack(ys, 1))


@pytest.mark.parametrize("states", [5, 300])
def test_viterbi(states):
    emit, move = normal(40, states), normal(states, states)
    best, back = np.zeros(states, np.float32), []
    for row in emit:
        back.append((best[:, None] + move).argmax(0))
        best = row + (best[:, None] + move).max(0)
    path = [best.argmax()]
    for pointers in back[:0:-1]:
        path.append(pointers[path[-1]])
    found, score = example("viterbi")(Emit=emit, Move=move)
    assert (found.tolist(), score) == (path[::-1], best.max())


@pytest.mark.parametrize("lengths", [(1, 1), (1, 9), (50, 33), (20, 71)])
def test_time_warping(lengths):
    a, b = map(normal, lengths)
    table = np.full((len(a) + 1, len(b) + 1), np.inf)
    table[0, 0] = 0
    for i, j in np.ndindex(*lengths):
        table[i + 1, j + 1] = abs(a[i] - b[j]) + min(table[i, j], table[i, j + 1], table[i + 1, j])
    close(example("time_warping")(A=a, B=b), table[-1, -1])


def test_a_segment_sum_is_linear_accurate_and_ignores_other_segments():
    # Term by term this would be 4 * 10^11 selects.
    rows = 1_000_000
    x, segment = np.full((rows, 2), 0.1, np.float32), random.integers(-5, 200_005, rows)
    segment[::2] = 7
    inside = segment[(segment >= 0) & (segment < 200_000)]
    sums = example("segment_sum", Segments=200_000)(X=x, Segment=segment)
    np.testing.assert_allclose(sums[:, 1], np.bincount(inside, minlength=200_000) * 0.1, rtol=1e-6)


def test_k_means():
    x, centres = normal(500, 7), np.concatenate([normal(4, 7), np.full((1, 7), 99, np.float32)])
    nearest = ((x[:, None] - centres) ** 2).sum(-1).argmin(1)
    moved, found = example("k_means")(X=x, Centres=centres)
    assert (found.dtype, found.tolist()) == (np.int64, nearest.tolist())
    close(moved, [*(x[nearest == c].mean(0) for c in range(4)), centres[4]])


def test_n_body():
    p, m = normal(203, 3), abs(normal(203))
    d = p[None].astype(np.float64) - p[:, None]
    pull = m / ((d * d).sum(-1) + 0.01) ** 1.5
    close(example("n_body")(P=p, M=m), (pull[..., None] * d).sum(1))


def test_argmax_takes_the_first_of_equals_and_any_nan():
    x = np.array([[1, 3, 3], [np.nan, 9, np.nan], [0, 9, np.nan], [-np.inf] * 3], np.float32)
    source = "def f(X: f32[N, 3]) -> A, B { A[i] = argmax[k](X[i, k]); B[i] = argmin[k](X[i, k]) }"
    np.testing.assert_array_equal(tunesmith.compile(source)(X=x), [x.argmax(1), x.argmin(1)])


def test_a_size_that_is_in_no_shape():
    source = (
        "def box(X: f32[N]) -> Y { Y[i < N] = sum[r < 2*R + 1](X[i + r - R] ?? 0) / (2*R + 1) }"
    )
    x = normal(20)
    close(tunesmith.compile(source, dims={"R": 2})(X=x), np.convolve(x, np.ones(5) / 5, "same"))
    with pytest.raises(tunesmith.Error, match="`R` is not an index or a dimension"):
        tunesmith.compile(source)(X=x)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack_and_out():
    flip = tunesmith.compile("def f(X: f32[N]) -> Y { Y[i < N] = X[N - 1 - i] }")
    x, y = normal(100), np.zeros(200, np.float32)
    for target in (y[:100], y[::2]):
        out = OnlyDLPack(target)
        assert flip(X=OnlyDLPack(x), out=out) is out
        assert (target == x[::-1]).all()
    expected = x[::-1].copy()
    assert (flip(X=x, out=x) == expected).all()
    frozen = np.broadcast_to(x, 100)
    for out, why in [(y, "expected float32.100."), ((x, x), "1 arrays"), (frozen, "read-only")]:
        with pytest.raises(tunesmith.Error, match=why):
            flip(X=x, out=out)


def test_an_argument_may_be_called_out():
    twice = tunesmith.compile("def f(out: f32[2]) -> Y { Y[i] = 2 * out[i] }")
    assert twice(out=np.ones(2, np.float32)).tolist() == [2, 2]
