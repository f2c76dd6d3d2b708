"""PyTorch's default ONNX exporter, on a function of named tensors."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


class Adapted(torch.nn.Module):  # type: ignore[misc]
    """A model behind a function that takes and returns nothing but tensors."""

    def __init__(self, model: torch.nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model
        self.function = function

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.function(self.model, *tensors)


def export(
    model: torch.nn.Module,
    inputs: Mapping[str, torch.Tensor],
    outputs: Sequence[str],
    path: Path,
    **options: object,
) -> Arrays:
    """Writes the model, with its weights in a file beside it, and returns the inputs."""
    torch.onnx.export(
        model.eval(),
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        output_names=outputs,
        **options,
    )
    return arrays(inputs)


def arrays(tensors: Mapping[str, torch.Tensor]) -> Arrays:
    return {name: np.ascontiguousarray(tensor.numpy()) for name, tensor in tensors.items()}
