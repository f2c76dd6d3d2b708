"""`compile` and `einsum`."""

import numpy as np
import pytest
from support import normal

import tunesmith

LINEAR = """
def linear(X: f32[N, 8], W: const f32[8, M]) -> Y { Y[i, j] = sum[k](X[i, k] * W[k, j]) }
"""


def assert_near(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)


def test_follows_the_shapes_of_its_arguments():
    linear = tunesmith.compile(LINEAR)
    for rows in [*range(1, 20), 1]:
        a = normal(rows, X=(rows, 8), W=(8, 2 + rows % 2))
        assert_near(linear(**a), a["X"] @ a["W"])


def test_notices_changed_constants():
    linear = tunesmith.compile(LINEAR)
    x, w = normal(X=(3, 8), W=(8, 5)).values()
    assert_near(linear(X=x, W=w), x @ w)
    w[7, 4] += 1
    assert_near(linear(X=x, W=w), x @ w)
    assert_near(linear(X=x, W=w[::-1]), x @ w[::-1])


def test_several_outputs_and_other_types():
    pick = tunesmith.compile("""
        def pick(A: f32[N], I: i64[M], K: const bool[M]) -> Y, S {
            Y[i] = select(K[i], A[I[i]], 0)
            S[] = sum[i](A[i])
        }
    """)
    a = np.array([1, 2, 4], np.float32)
    y, total = pick(A=a, I=[2, 0], K=[True, False])
    assert (y.tolist(), total.tolist()) == ([4, 0], 7)
    with pytest.raises(tunesmith.RefusedError):
        pick(A=a, I=[3, 0], K=[True, True])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": None}, "`X`|`N`"),
        ({"W": None}, "`W`|`M`"),
        ({"X": None, "W": None}, "got none"),
        ({"Z": np.ones(1, np.float32)}, "`Z`"),
        ({"X": np.ones((3, 8))}, "`X`.*got f64"),
        ({"X": np.ones((3, 8), np.int32)}, "`X`: expected f.*got i"),
        ({"W": np.ones((7, 5), np.float32)}, r"`W`: expected .*8.*got .*\[7, 5\]"),
    ],
)
def test_refuses_arguments(change, message):
    arguments = normal(X=(3, 8), W=(8, 5)) | change
    with pytest.raises(tunesmith.RefusedError, match=message):
        tunesmith.compile(LINEAR)(**{k: v for k, v in arguments.items() if v is not None})


def test_constants_are_never_made_up():
    with pytest.raises(tunesmith.RefusedError):
        tunesmith.compile("def f(W: const f32[2]) -> Y { Y[i] = W[i] }")()


def test_refuses_bad_source_at_once():
    with pytest.raises(tunesmith.RefusedError, match="formula:1"):
        tunesmith.compile("def f(")


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij,bjk->bik", [(2, 3, 4), (2, 4, 5)]),
        ("ii", [(4, 4)]),
        ("...j,j,->...", [(2, 3, 4), (4,), ()]),
        ("ij->ji", [(3, 5)]),
        ("ij,jk", [(3, 0), (0, 2)]),
    ],
)
def test_einsum_matches_numpy(equation, shapes):
    for seed in range(2):
        operands = normal(seed, **{f"X{n}": shape for n, shape in enumerate(shapes)}).values()
        assert_near(tunesmith.einsum(equation, *operands), np.einsum(equation, *operands))


def test_einsum_refusals():
    a = np.ones((2, 3), np.float32)
    with pytest.raises(tunesmith.RefusedError, match="ij,jk"):
        tunesmith.einsum("ij,jk", a, a)
    with pytest.raises(tunesmith.RefusedError, match=r"`X1`: expected float32.*got float64"):
        tunesmith.einsum("ij,kj", a, a.astype(float))
