"""What is checked and timed, with the layers that a peer runs for each network of the zoo."""

from itertools import pairwise
from typing import NamedTuple


class Convolution(NamedTuple):
    channels: int
    filters: int
    side: int
    window: int
    stride: int
    padding: int
    groups: int = 1
    is_transposed: bool = False

    @property
    def output_side(self) -> int:
        if self.is_transposed:
            return (self.side - 1) * self.stride - 2 * self.padding + self.window
        return (self.side + 2 * self.padding - self.window) // self.stride + 1


class Product(NamedTuple):
    rows: int
    columns: int
    depth: int


Layer = Convolution | Product


def resnet18() -> list[Layer]:
    """Each block has its two convolutions, and then any on its shortcut."""
    layers: list[Layer] = [Convolution(3, 64, 224, 7, 2, 3)]
    side = 56
    for before, after in pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512]):
        stride = after // before
        layers += [Convolution(before, after, side, 3, stride, 1)]
        layers += [Convolution(after, after, side // stride, 3, 1, 1)]
        layers += [Convolution(before, after, side, 1, stride, 0)] * (stride - 1)
        side //= stride
    return [*layers, Product(1, 1000, 512)]


def mobilenet() -> list[Layer]:
    layers: list[Layer] = [Convolution(3, 32, 224, 3, 2, 1)]
    side = 112
    for before, after in pairwise([32, 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024]):
        stride = 2 if after > before > 32 else 1
        layers += [Convolution(before, before, side, 3, stride, 1, groups=before)]
        side //= stride
        layers += [Convolution(before, after, side, 1, 1, 0)]
    return [*layers, Product(1, 1000, 1024)]


def dcgan() -> list[Layer]:
    widths = enumerate(pairwise([1024, 512, 256, 128, 3]))
    return [
        Convolution(100, 1024, 1, 4, 1, 0, is_transposed=True),
        *(Convolution(*pair, 4 << at, 4, 2, 1, is_transposed=True) for at, pair in widths),
    ]


LSTM_LAYER: list[Layer] = [Product(35, 2600, 650), *[Product(1, 2600, 650)] * 35]
NETWORKS: dict[str, list[Layer]] = {
    "resnet18": resnet18(),
    "mobilenet": mobilenet(),
    "lstm": [*LSTM_LAYER, *LSTM_LAYER, Product(35, 10_000, 650)],
    "dqn": [
        Convolution(4, 32, 84, 8, 4, 0),
        Convolution(32, 64, 20, 4, 2, 0),
        Convolution(64, 64, 9, 3, 1, 0),
        Product(1, 512, 3136),
        Product(1, 18, 512),
    ],
    "dcgan": dcgan(),
}
PRODUCTS = {
    "x".join(map(str, sizes)): Product(*sizes)
    for sizes in [(1024, 1024, 1024), (128, 1536, 384), (1, 4096, 4096)]
}
TIMED: dict[str, list[Layer]] = NETWORKS | {name: [it] for name, it in PRODUCTS.items()}


def product_formula(product: Product, left: str = "f32", right: str = "f32") -> str:
    rows, columns, depth = product
    return f"""def product(A: {left}[{rows}, {depth}], B: const {right}[{depth}, {columns}]) -> Y {{
        Y[i, j] = sum[k](A[i, k] * B[k, j])
    }}"""


class Check(NamedTuple):
    """A formula that uses what the networks do not, and the error that it may have."""

    formula: str
    options: tuple[str, ...] = ()
    tolerance: float = 1e-5


def attention(length: int) -> str:
    shape = f"f32[2, {length}, 16]"
    return f"""def attention(Q: {shape}, K: {shape}, V: {shape}) -> Y {{
        S[h, i, j] = sum[d](Q[h, i, d] * K[h, j, d]) * 0.25
        E[h, i, j] = exp(S[h, i, j] - max[k](S[h, i, k]))
        Y[h, i, d] = sum[j](E[h, i, j] * V[h, j, d]) / sum[k](E[h, i, k])
    }}"""


RAGGED = Product(70, 100, 330)
CHECKS = {
    "attention": Check(attention(100)),
    "long-attention": Check(attention(2100)),
    "f16": Check(product_formula(RAGGED, "f16", "f16")),
    "bf16": Check(product_formula(RAGGED, "bf16", "bf16")),
    "bytes": Check(product_formula(RAGGED, "u8", "i8"), tolerance=0),
    "tf32": Check(product_formula(RAGGED), ("--precision", "tf32"), 1e-3),
}
