"""Trains a small network whose hidden layer is a max-plus product, written as a formula."""

from collections.abc import Callable

import torch

import tunesmith

Layer = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

maxplus: Layer = tunesmith.torch.op("""
def maxplus(X: f32[N, K], W: f32[K, M]) -> Y {
    Y[i, j] = max[k](X[i, k] + W[k, j])
}
""")


def train(layer: Layer, steps: int = 60) -> list[float]:
    """Fits a smooth function of eight numbers, and returns the loss at each step."""
    torch.manual_seed(0)
    x = torch.randn(256, 8)
    wanted = x[:, :4].amax(dim=1, keepdim=True) - x[:, 4:].sin().sum(dim=1, keepdim=True)
    first, last = torch.nn.Linear(8, 32), torch.nn.Linear(16, 1)
    offsets = torch.nn.Parameter(0.1 * torch.randn(32, 16))
    optimizer = torch.optim.SGD([*first.parameters(), offsets, *last.parameters()], lr=0.02)
    losses = []
    for _ in range(steps):
        loss = torch.nn.functional.mse_loss(last(layer(first(x), offsets)), wanted)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    print(train(maxplus)[::10])
