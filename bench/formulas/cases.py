"""Each case is a formula, its arguments, and the same operator as its peers would have it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray

import tunesmith

EXAMPLES = Path(__file__).parents[2] / "examples"
Array = NDArray[Any]
random = np.random.default_rng(0)


@dataclass(frozen=True)
class Case:
    sources: list[str]
    """The formulas that one call runs. Each takes those of the arguments that it names."""
    arguments: dict[str, Array]
    sizes: str
    peers: dict[str, Callable[[], list[Any]]]
    dims: dict[str, int] = field(default_factory=dict)


def example(name: str) -> str:
    return (EXAMPLES / f"{name}.te").read_text()


def normal(*shape: int) -> Array:
    return random.standard_normal(shape, np.float32)


def scan_step(h: Any, x: Any, delta: Any, a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    h = torch.exp(delta[..., None] * a) * h + (delta * x)[..., None] * b[:, None]
    return h, (h * c[:, None]).sum(-1)


def scan_steps(h: Any, x: Any, delta: Any, a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    ys = []
    for x_t, delta_t, b_t, c_t in zip(*(it.unbind(1) for it in (x, delta, b, c)), strict=True):
        h, y = scan_step(h, x_t, delta_t, a, b_t, c_t)
        ys.append(y)
    return h, torch.stack(ys, 1)


def scan_in_chunks(steps: Callable[..., Any], x: Any, delta: Any, a: Any, b: Any, c: Any) -> Any:
    """`torch.compile` unrolls a loop, so it gets 32 steps at a time: a minute to compile."""
    h, ys = torch.zeros(len(x), *a.shape, requires_grad=x.requires_grad), []
    for xs, deltas, bs, cs in zip(*(it.split(32, 1) for it in (x, delta, b, c)), strict=True):
        h, y = steps(h, xs, deltas, a, bs, cs)
        ys.append(y)
    return torch.cat(ys, 1)


def scan(scale: int, is_trained: bool = False) -> Case:
    batch, length, width = 4, 1024 * scale, 256
    arguments = {
        "X": normal(batch, length, width),
        "Delta": 0.1 * abs(normal(batch, length, width)),
        "A": -abs(normal(width, 16)),
        "B": normal(batch, length, 16),
        "C": normal(batch, length, 16),
    }
    tensors = [torch.from_numpy(it).requires_grad_(is_trained) for it in arguments.values()]
    sources = [example("selective_scan")]
    if is_trained:
        sources.append(tunesmith.grad(sources[0], list(arguments)))
        arguments["dY"] = normal(batch, length, width)

    def peer(steps: Callable[..., Any]) -> list[Any]:
        y = scan_in_chunks(steps, *tensors)
        if not is_trained:
            return [y]
        return [y.detach(), *torch.autograd.grad(y, tensors, torch.from_numpy(arguments["dY"]))]

    compiled = torch.compile(scan_steps)
    peers = {"eager": lambda: peer(scan_steps), "`torch.compile`": lambda: peer(compiled)}
    return Case(sources, arguments, f"{batch}×{length}×{width}×16", peers)


def viterbi_loop(emit: Array, move: Array) -> tuple[Array, float]:
    length, states = emit.shape
    best, back = np.zeros(states, np.float32), np.empty((length, states), np.int32)
    following = np.empty_like(best)
    for t in range(length):
        for s in range(states):
            most, where = best[0] + move[0, s], 0
            for r in range(1, states):
                if best[r] + move[r, s] > most:
                    most, where = best[r] + move[r, s], r
            following[s], back[t, s] = emit[t, s] + most, where
        best, following = following, best
    path = np.empty(length, np.int64)
    path[-1] = best.argmax()
    for t in range(length - 1, 0, -1):
        path[t - 1] = back[t, path[t]]
    return path, best.max()


def viterbi(scale: int) -> Case:
    emit, move, loop = normal(4000 * scale, 64), normal(64, 64), numba.njit(viterbi_loop)
    peers = {"Numba": lambda: list(loop(emit, move))}
    return Case([example("viterbi")], {"Emit": emit, "Move": move}, f"{len(emit)}×64", peers)


def warping_loop(a: Array, b: Array) -> float:
    above, row = np.full(len(b) + 1, np.inf, np.float32), np.empty(len(b) + 1, np.float32)
    above[0] = 0
    for i in range(len(a)):
        row[0] = np.inf
        for j in range(len(b)):
            row[j + 1] = abs(a[i] - b[j]) + min(above[j], above[j + 1], row[j])
        above, row = row, above
    return float(above[-1])


def time_warping(scale: int) -> Case:
    a, b, loop = normal(2000 * scale), normal(2400), numba.njit(warping_loop)
    peers = {"Numba": lambda: [loop(a, b)]}
    return Case([example("time_warping")], {"A": a, "B": b}, f"{len(a)}×{len(b)}", peers)


def n_body_loop(p: Array, m: Array) -> Array:
    a = np.empty_like(p)
    for i in numba.prange(len(p)):
        ax = ay = az = np.float32(0)
        for j in range(len(p)):
            dx, dy, dz = p[j, 0] - p[i, 0], p[j, 1] - p[i, 1], p[j, 2] - p[i, 2]
            r = dx * dx + dy * dy + dz * dz + np.float32(0.01)
            pull = m[j] / (r * np.sqrt(r))
            ax += pull * dx
            ay += pull * dy
            az += pull * dz
        a[i, 0], a[i, 1], a[i, 2] = ax, ay, az
    return a


def n_body(scale: int) -> Case:
    p, m = normal(4096 * scale, 3), abs(normal(4096 * scale))
    loop = numba.njit(n_body_loop, fastmath=True, parallel=True)
    peers = {"Numba, `fastmath` and `parallel`": lambda: [loop(p, m)]}
    return Case([example("n_body")], {"P": p, "M": m}, str(len(p)), peers)


def segment_sum(scale: int) -> Case:
    rows, segments = 200_000 * scale, 1000 * scale
    x, segment = normal(rows, 64), random.integers(0, segments, rows)
    tensors = torch.from_numpy(segment), torch.from_numpy(x)
    peers = {"`index_add_`": lambda: [torch.zeros(segments, 64).index_add_(0, *tensors)]}
    arguments, sizes = {"X": x, "Segment": segment}, f"{rows}×64 into {segments}"
    return Case([example("segment_sum")], arguments, sizes, peers, {"Segments": segments})


def convolution_gradients(scale: int) -> Case:
    source = """def conv(X: f32[N, 128, 28, 28], W: f32[128, 128, 3, 3]) -> Y {
        Y[n, k, h < 28, w < 28] = sum[c, r, s](X[n, c, h + r - 1, w + s - 1] ?? 0 * W[k, c, r, s])
    }"""
    x, w, dy = (
        normal(8 * scale, 128, 28, 28),
        normal(128, 128, 3, 3),
        normal(8 * scale, 128, 28, 28),
    )
    tensors = [torch.from_numpy(it) for it in (dy, x, w)]
    geometry = ([1, 1], [1, 1], [1, 1], False, [0, 0], 1, [True, True, False])

    def peer() -> list[Any]:
        return list(torch.ops.aten.convolution_backward(*tensors, None, *geometry)[:2])

    sources, sizes = [tunesmith.grad(source, ["X", "W"])], f"{len(x)}×128×28×28, 3×3"
    return Case(sources, {"X": x, "W": w, "dY": dy}, sizes, {"PyTorch": peer})


CASES: dict[str, Callable[[int], Case]] = {
    "scan": scan,
    "scan-backward": lambda scale: scan(scale, is_trained=True),
    "viterbi": viterbi,
    "time-warping": time_warping,
    "n-body": n_body,
    "segment-sum": segment_sum,
    "convolution-gradients": convolution_gradients,
}
