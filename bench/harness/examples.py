"""The formulas of examples/, for the benchmarks and for tests/test_examples.py."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from . import references
from .arrays import Array
from .formulas import Formula, matmul_terms
from .settings import BENCH

FOLDER = BENCH.parent / "examples"


def source(name: str) -> Path:
    return FOLDER / f"{name}.te"


def sum_of_products(name: str, reference: Callable[..., Array]) -> Formula:
    def terms(*arguments: Array) -> int:
        # With every argument 1, a term adds 1 to the result, unless it is padding or masked.
        return round(float(reference(*(np.ones(x.shape) for x in arguments)).sum()))

    return Formula(source(name), reference, terms=terms)


EXAMPLES = {
    formula.source.stem: formula
    for formula in [
        sum_of_products("batched_matmul", np.matmul),
        sum_of_products("grouped_conv", references.convolution),
        sum_of_products("dilated_conv", partial(references.convolution, dilation=2)),
        sum_of_products("conv3d", references.convolution),
        sum_of_products("transposed_conv", references.transposed_convolution),
        sum_of_products("mttkrp", references.mttkrp),
        Formula(
            source("attention"),
            references.attention,
            several_stages=True,
            terms=lambda q, k, v: matmul_terms(q, k.mT) + q.shape[-2] * v.size,
        ),
        Formula(
            source("pairwise_distances"),
            references.pairwise_distances,
            terms=lambda a, b: matmul_terms(a, b.T),
        ),
        Formula(source("stencil"), references.stencil),
        Formula(source("blur"), references.blur, several_stages=True),
        Formula(source("maxplus"), references.maxplus),
        Formula(source("softmax"), references.softmax, several_stages=True),
        Formula(source("layer_norm"), references.layer_norm, several_stages=True),
        Formula(source("transpose"), np.transpose),
        # With mean 0 the terms would cancel, leaving a sum too small for a relative error.
        Formula(source("dot"), np.dot, mean=0.05),
    ]
}
