"""A `.te` file paired with a NumPy reference that computes the same result."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .arrays import Array, Arrays


@dataclass(frozen=True)
class Formula:
    """A formula whose arguments are f32 with fixed shapes, and whose one output is `Y`."""

    source: Path
    reference: Callable[..., Array]
    several_stages: bool = False
    terms: Callable[..., int] | None = None
    """For a contraction, counts its useful multiply-adds from its arguments."""
    mean: float = 0.0
    """The mean of the random elements of every input."""

    def inputs(self) -> Arrays:
        """Seeded normal arrays, in the shapes that the file declares."""
        random = np.random.default_rng(0)
        declared = re.findall(r"(\w+): (?:const )?f32\[([\d, ]+)\]", self.source.read_text())
        return {
            name: random.standard_normal([*map(int, shape.split(","))], np.float32) + self.mean
            for name, shape in declared
        }

    def outputs(self, inputs: Arrays) -> Arrays:
        """The result in f64."""
        arguments = (array.astype(np.float64) for array in inputs.values())
        return {"Y": np.asarray(self.reference(*arguments))}

    def operations(self) -> int:
        """The number of floating-point operations, counting two for each useful multiply-add."""
        if self.terms is None:
            raise ValueError(f"{self.source.name} is no contraction")
        return 2 * self.terms(*self.inputs().values())

    def save(self, scratch: Path) -> tuple[Path, Arrays]:
        """Writes the inputs to a file. Returns its path, and the outputs to expect."""
        inputs, path = self.inputs(), scratch / f"{self.source.stem}.npz"
        np.savez(path, allow_pickle=False, **inputs)
        return path, self.outputs(inputs)


def matmul_terms(a: Array, b: Array) -> int:
    return int(a.size * b.shape[-1])


def matmul(name: str, scratch: Path) -> Formula:
    """Writes the product called `MxNxK`, or `BxMxNxK` for a batch. No operand is constant."""
    *batch, m, n, k = (int(size) for size in name.split("x"))
    b = "b, " if batch else ""
    source = scratch / f"{name}.te"
    source.write_text(
        f"def matmul(A: f32{[*batch, m, k]}, B: f32{[*batch, k, n]}) -> Y {{\n"
        f"    Y[{b}i, j] = sum[k](A[{b}i, k] * B[{b}k, j])\n"
        "}\n"
    )
    return Formula(source, np.matmul, terms=matmul_terms)
