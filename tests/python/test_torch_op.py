"""Formulas as PyTorch operators."""

import runpy
from pathlib import Path

import pytest

import tunesmith

torch = pytest.importorskip("torch")

EXAMPLE = Path(__file__).parents[2] / "examples" / "maxplus_network.py"


def test_a_network_trains_with_the_losses_of_its_plain_twin():
    example = runpy.run_path(str(EXAMPLE))
    train, layer = example["train"], example["maxplus"]
    expected = train(lambda x, w: (x[:, :, None] + w).amax(dim=1))
    assert expected[-1] < 0.8 * expected[0]
    assert train(layer) == pytest.approx(expected, rel=1e-4)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert train(compiled) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolution_has_the_gradients_of_pytorchs(stride):
    convolve = tunesmith.torch.op(f"""
    def conv(X: f32[N, 16, H, L], W: const f32[24, 16, 3, 3]) -> Y {{
        Y[n, k, h < (H - 1) / {stride} + 1, w < (L - 1) / {stride} + 1] = max(0, sum[c, r, s](
            X[n, c, {stride}*h + r - 1, {stride}*w + s - 1] ?? 0 * W[k, c, r, s]))
    }}""")
    torch.manual_seed(0)
    x, w = torch.randn(2, 16, 9, 12, requires_grad=True), torch.randn(24, 16, 3, 3).requires_grad_()
    ours = convolve(x, W=w)
    theirs = torch.nn.functional.conv2d(x, w, stride=stride, padding=1).relu()
    seed = torch.randn_like(theirs)
    found, expected = (torch.autograd.grad(y, (x, w), seed) for y in (ours, theirs))
    torch.testing.assert_close((ours, *found), (theirs, *expected), rtol=1e-4, atol=1e-4)


def test_lookups_and_outputs_that_have_no_gradient():
    embed = tunesmith.torch.op("""
    def embed(T: f64[5, 3], I: i64[N]) -> Y, J {
        Y[t, d] = tanh(T[I[t], d])
        J[t] = I[t] + 1
    }""")
    table, tokens = torch.randn(5, 3, dtype=torch.float64).requires_grad_(), torch.tensor([4, 0, 4])
    assert torch.autograd.gradcheck(lambda table: embed(table, tokens)[0], table)
    with pytest.raises(tunesmith.RefusedError, match="T, I"):
        embed(table)


def test_a_recurrence_and_a_scatter_have_gradients():
    source = """
    def pooled(A: f64[T, D], X: f64[T, D], Group: i64[T]) -> Y {
        H[t, d] = A[t, d] * H[t - 1, d] ?? 0 + X[t, d]
        Y[g < G, d] = sum[t](select(Group[t] == g, H[t, d], 0))
    }"""
    pooled, groups = tunesmith.torch.op(source, dims={"G": 3}), torch.tensor([2, 0, 2, 2, 1, 0])
    a, x = (torch.randn(6, 4, dtype=torch.float64).requires_grad_() for _ in range(2))
    assert torch.autograd.gradcheck(lambda a, x: pooled(a, x, groups), (a, x))


def test_a_formula_writes_into_a_tensor():
    twice, out = tunesmith.compile("def f(X: f32[3]) -> Y { Y[i] = 2 * X[i] }"), torch.zeros(3)
    assert twice(X=torch.ones(3), out=out) is out
    assert out.tolist() == [2, 2, 2]
