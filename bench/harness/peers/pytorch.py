"""PyTorch's own operators for the memory-bound examples."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from ..arrays import Arrays
from .session import Call, Session, unwritten

# The first few results and temporaries go to fresh pages, which makes those calls far slower.
CALLS_TO_GROW_THE_HEAP = 16


def load(source: Path, inputs: Arrays, threads: int) -> Session:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    torch.set_flush_denormal(True)
    session = OPERATORS[source.stem](*map(torch.from_numpy, inputs.values()))
    for call in list(session.calls) * CALLS_TO_GROW_THE_HEAP:
        call()
    return session


def writing(y: torch.Tensor, *calls: Call) -> Session:
    return Session(calls, lambda: {"Y": y.numpy()})


def softmax(x: torch.Tensor) -> Session:
    y = torch.from_numpy(unwritten(*x.shape))
    return writing(y, partial(torch.softmax, x, -1, out=y))


def layer_norm(x: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor) -> Session:
    """PyTorch's layer norm has no `out` argument, so each call allocates its result."""
    call = partial(torch.layer_norm, x, scale.shape, scale, shift)
    return Session([call], lambda: {"Y": call().numpy()})


def transpose(x: torch.Tensor) -> Session:
    """Tries both of PyTorch's copies: blocked on one thread in 2-D, and plain on all in 3-D."""
    y = torch.from_numpy(unwritten(*x.T.shape))
    return writing(y, partial(y.copy_, x.T), partial(y[None].copy_, x.T[None]))


def dot(a: torch.Tensor, b: torch.Tensor) -> Session:
    y = torch.from_numpy(unwritten())
    return writing(y, partial(torch.dot, a, b, out=y))


OPERATORS: dict[str, Callable[..., Session]] = {
    operator.__name__: operator for operator in (softmax, layer_norm, transpose, dot)
}
