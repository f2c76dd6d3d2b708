"""The heavy layers of widely used networks, whose winners ship with Tunesmith.

None has the sizes of a layer in the other benchmarks.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from random import Random

import numpy as np

from .corpus import Network


class Scaled(Network):
    """A network with weights scaled to keep activations finite, so that outputs can be compared."""

    def weight(self, *shape: int) -> str:
        values = np.random.default_rng(len(self.weights)).standard_normal(shape, np.float32)
        return self.constant(values / np.float32(values[0].size ** 0.5))


def vgg(network: Network) -> list[int]:
    x, side = "x", 224
    for widths in ([3, 64, 64], [64, 128, 128], [128, 256, 256], [256, 512, 512], [512, 512]):
        for pair in pairwise(widths):
            x = network.conv(x, side, list(pair), 3)
        x = network.node("other", "MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
        side //= 2
    return [1, 3, 224, 224]


def yolo(network: Network) -> list[int]:
    """The 3×3 convolutions in the backbone of YOLOv8s."""
    x, side = network.conv("x", 640, [3, 32], 3, stride=2), 320
    for width in (64, 128, 256, 512):
        x = network.conv(x, side, [width // 2, width], 3, stride=2)
        side //= 2
        x = network.conv(x, side, [width, width // 2], 1)
        x = network.conv(x, side, [width // 2] * 2, 3)
        x = network.conv(x, side, [width // 2, width], 1)
    network.node("other", "GlobalAveragePool", x)
    return [1, 3, 640, 640]


def bert(tokens: int, network: Network) -> list[int]:
    """The products with weights that follow attention in BERT-base."""
    x = "x"
    for _ in range(2):
        x = network.dense(x, tokens, [768, 768])
        x = network.node("product", "Gelu", network.dense(x, tokens, [768, 3072]))
        x = network.dense(x, tokens, [3072, 768])
    return [1, tokens, 768]


NETWORKS: dict[str, Callable[[Network], list[int]]] = {
    "vgg": vgg,
    "yolo": yolo,
    "bert-384": partial(bert, 384),
    "bert-512": partial(bert, 512),
}


def write(name: str, folder: Path) -> Path:
    network = Scaled(Random(0))
    return network.save(NETWORKS[name](network), folder / f"{name}.onnx")
