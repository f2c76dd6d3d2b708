"""What the formulas of examples/ compute, in NumPy. Arguments come in the formula's order."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .arrays import Array


def convolution(x: Array, w: Array, dilation: int = 1) -> Array:
    """Any rank and number of groups, with stride 1 and the padding that keeps the size."""
    batch, channels, *sizes = x.shape
    filters, per_group, *kernel = w.shape
    groups = channels // per_group
    padded = np.pad(x, [(0, 0), (0, 0), *((dilation * (k // 2),) * 2 for k in kernel)])
    windows = sliding_window_view(padded, x.shape)[0, 0]
    y = sum(
        w[..., *tap].reshape(groups, -1, per_group)
        @ windows[*(dilation * t for t in tap)].reshape(batch, groups, per_group, -1)
        for tap in np.ndindex(*kernel)
    )
    return np.reshape(y, (batch, filters, *sizes))


def transposed_convolution(x: Array, w: Array) -> Array:
    """Stride 2 and padding 1: each input element adds a copy of the kernel to the output."""
    batch, _, height, width = x.shape
    _, filters, rows, columns = w.shape
    y = np.zeros((batch, filters, 2 * height + rows - 2, 2 * width + columns - 2))
    for r, s in np.ndindex(rows, columns):
        spread = np.einsum("nchw,ck->nkhw", x, w[..., r, s], optimize=True)
        y[..., r : r + 2 * height : 2, s : s + 2 * width : 2] += spread
    return y[..., 1:-1, 1:-1]


def softmax(x: Array) -> Array:
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return np.asarray(e / e.sum(axis=-1, keepdims=True))


def attention(q: Array, k: Array, v: Array) -> Array:
    return np.asarray(softmax(q @ k.mT / np.sqrt(q.shape[-1])) @ v)


def pairwise_distances(a: Array, b: Array) -> Array:
    return np.asarray((a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T)


def mttkrp(x: Array, b: Array, c: Array) -> Array:
    return np.asarray((x @ c * b).sum(axis=1))


def stencil(x: Array) -> Array:
    shifted = sliding_window_view(x, tuple(size - 2 for size in x.shape))
    faces = [(0, 1, 1), (2, 1, 1), (1, 0, 1), (1, 2, 1), (1, 1, 0), (1, 1, 2)]
    return np.asarray(0.4 * shifted[1, 1, 1] + 0.1 * sum(shifted[face] for face in faces))


def blur(x: Array) -> Array:
    x = np.pad(x, [(0, 0), (4, 4), (4, 4)])
    for axis in (2, 1):
        x = sliding_window_view(x, 9, axis).mean(axis=-1)
    return x


def maxplus(a: Array, b: Array) -> Array:
    return np.stack([(row[:, None] + b).max(axis=0) for row in a])


def layer_norm(x: Array, scale: Array, shift: Array) -> Array:
    centred = x - x.mean(axis=-1, keepdims=True)
    return np.asarray(centred / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) * scale + shift)
