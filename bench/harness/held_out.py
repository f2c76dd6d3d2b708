"""The networks that no cost model learns from, so that they can score it."""

from pathlib import Path
from random import Random

from . import common_layers
from .models import exported

ZOO = ["resnet18", "mobilenet", "lstm", "dqn", "dcgan"]
LARGE = ["vgg16", "resnet50", "bert-base"]


def bert_base(folder: Path) -> Path:
    """One encoder layer at 128 tokens. The other eleven have the same tasks."""
    network, rows, width = common_layers.Scaled(Random(0)), 128, 768

    def normalized(x: str, skipped: str) -> str:
        total, factors = network.node("other", "Add", x, skipped), network.weight(width)
        return network.node("other", "LayerNormalization", total, factors, network.weight(width))

    q, k, v = (
        network.shaped(network.dense("x", rows, [width] * 2), [1, rows, 12, 64], order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    scores = network.node("attention", "Softmax", network.node("attention", "MatMul", q, k))
    heads = network.node("attention", "MatMul", scores, v)
    heads = network.node("attention", "Transpose", heads, perm=[0, 2, 1, 3])
    heads = network.shaped(heads, [1, rows, width], [0, 1, 2])
    x = normalized(network.dense(heads, rows, [width] * 2), "x")
    wide = network.node("product", "Gelu", network.dense(x, rows, [width, 4 * width]))
    normalized(network.dense(wide, rows, [4 * width, width]), x)
    return network.save([1, rows, width], folder / "bert-base.onnx")


def large(name: str, folder: Path) -> Path:
    """VGG-16 has its convolutions only."""
    if name == "vgg16":
        return common_layers.write("vgg", folder)
    return bert_base(folder) if name == "bert-base" else exported(name)[0]


def sources(folder: Path) -> list[str | Path]:
    return [*(f"zoo:{name}" for name in ZOO), *(large(name, folder) for name in LARGE)]
