"""Times each case in PyTorch, in f32 with TF32 off, replayed as a CUDA graph.

The networks have the zoo's layers, with normalisation folded away. Each gets the fastest of both
memory formats, with and without cuDNN's fusion. Prints the milliseconds of each case as JSON.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from statistics import median

import torch
from torch import Tensor
from torch.nn import functional

from .cases import PRODUCTS, TIMED, Convolution, Layer, Product

REPLAYS = 50

Step = Callable[..., Tensor]


@dataclass(frozen=True)
class Builder:
    device: str
    is_channels_last: bool
    is_fused: bool

    def tensor(self, *shape: int) -> Tensor:
        tensor = torch.randn(shape, device=self.device) / 20
        is_image = len(shape) == 4 and self.is_channels_last
        return tensor.to(memory_format=torch.channels_last) if is_image else tensor

    def layer(self, layer: Layer, has_relu: bool = True) -> Step:
        """A function of the input and, for a convolution, of any shortcut to add."""
        finish = torch.relu_ if has_relu else lambda y: y
        if isinstance(layer, Product):
            matrix, bias = self.tensor(layer.columns, layer.depth), self.tensor(layer.columns)
            return lambda x: finish(functional.linear(x.reshape(-1, layer.depth), matrix, bias))
        ends = (layer.filters, layer.channels // layer.groups)
        weight = self.tensor(*(ends[::-1] if layer.is_transposed else ends), *[layer.window] * 2)
        bias, steps = self.tensor(layer.filters), ([layer.stride] * 2, [layer.padding] * 2)
        if layer.is_transposed:
            return lambda x: finish(functional.conv_transpose2d(x, weight, bias, *steps))
        rest = (bias, *steps, [1, 1], layer.groups)

        def convolve(x: Tensor, shortcut: Tensor | None = None) -> Tensor:
            if not (self.is_fused and has_relu):
                y = functional.conv2d(x, weight, *rest)
                return finish(y if shortcut is None else y.add_(shortcut))
            if shortcut is None:
                return torch.cudnn_convolution_relu(x, weight, *rest)
            return torch.cudnn_convolution_add_relu(x, weight, shortcut, 1, *rest)

        return convolve

    def case(self, name: str) -> Callable[[], Tensor]:
        first, last = TIMED[name][0], TIMED[name][-1]
        if name == "lstm":
            table, words = self.tensor(10_000, 650), torch.arange(35, device=self.device)[:, None]
            cells, project = torch.nn.LSTM(650, 650, 2).to(self.device), self.layer(last, False)
            return lambda: project(cells(functional.embedding(words, table))[0])
        if isinstance(first, Product):
            a, b = self.tensor(first.rows, first.depth), self.tensor(first.depth, first.columns)
            return lambda: a @ b
        image = self.tensor(1, first.channels, first.side, first.side)
        steps = self.residual_blocks() if name == "resnet18" else map(self.layer, TIMED[name][:-1])
        pool = [lambda x: x.mean((2, 3))] * (name in ("resnet18", "mobilenet"))
        chain = [*steps, *pool, self.layer(last, False), *[torch.tanh] * (name == "dcgan")]

        def forward() -> Tensor:
            x = image
            for step in chain:
                x = step(x)
            return x

        return forward

    def residual_blocks(self) -> list[Step]:
        stem, *rest = (it for it in TIMED["resnet18"] if isinstance(it, Convolution))
        steps = [self.layer(stem), lambda x: functional.max_pool2d(x, 3, 2, 1)]
        while rest:
            is_strided = rest[0].stride > 1
            a, b = self.layer(rest.pop(0)), self.layer(rest.pop(0))
            shortcut = self.layer(rest.pop(0), False) if is_strided else lambda x: x
            steps.append(residual(a, b, shortcut))
        return steps


def residual(first: Step, second: Step, shortcut: Step) -> Step:
    return lambda x: second(first(x), shortcut(x))


def milliseconds(forward: Callable[[], Tensor]) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            forward()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        forward()
    events, times = [torch.cuda.Event(enable_timing=True) for _ in range(2)], []
    for _ in range(REPLAYS):
        # The first replay keeps the device busy while the host queues the timed one.
        for event in events:
            graph.replay()
            event.record()
        events[1].synchronize()
        times.append(float(events[0].elapsed_time(events[1])))
    return median(times)


def main() -> None:
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    times = {}
    for name in sys.argv[1:]:
        choices = [False] if name in PRODUCTS or name == "lstm" else [False, True]
        builders = (Builder("cuda", *choice) for choice in product(choices, repeat=2))
        times[name] = min(milliseconds(builder.case(name)) for builder in builders)
    print(json.dumps(times))


if __name__ == "__main__":
    main()
