"""Exports one of Dynamo's graphs to an ONNX model that takes the weights as inputs."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import onnx
import torch
from torch.export.graph_signature import OutputKind

from tunesmith._errors import RefusedError
from tunesmith._torch.fused import Unfused
from tunesmith._torch.signature import Signature, number
from tunesmith._torch.state import draws_random_numbers


@dataclass(frozen=True)
class Exported:
    model: onnx.ModelProto
    accepts: Callable[[Sequence[Any]], bool]
    """Tells whether the model is valid for the shapes of a call's arguments."""


def input_name(position: int) -> str:
    return f"argument_{position}"


def export(graph: torch.fx.GraphModule, signature: Signature, arguments: Sequence[Any]) -> Exported:
    positions = signature.inputs + signature.weights
    open_axes = [signature.open_axes.get(at, []) for at in positions]
    dynamic = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in open_axes)
    try:
        with _quietly(), torch.no_grad():
            program = torch.export.export(
                _TensorsOnly(graph, signature, arguments).eval(),
                tuple(arguments[at].detach().contiguous() for at in positions),
                dynamic_shapes=(dynamic,) if any(dynamic) else None,
                strict=False,
            )
            if draws_random_numbers(program.graph_module):
                raise RefusedError("it draws random numbers, which must follow PyTorch's seed")
            converted = torch.onnx.export(
                program, input_names=list(map(input_name, positions)), dynamo=True, verbose=False
            )
    except RefusedError:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        summary = str(cause).strip().partition("\n")[0]
        raise RefusedError(f"PyTorch cannot export it to ONNX: {summary}") from error
    program = converted.exported_program
    if any(spec.kind != OutputKind.USER_OUTPUT for spec in program.graph_signature.output_specs):
        raise RefusedError("it changes an argument or a buffer in place")
    return Exported(converted.model_proto, _shape_guard(program, signature.inputs))


@contextmanager
def _quietly() -> Iterator[None]:
    """Silences the exporter, whose warnings are about code that the user did not write."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


class _TensorsOnly(torch.nn.Module):  # type: ignore[misc]
    """Wraps the graph as a function from input and weight tensors to tensors.

    Its other arguments are either fixed at their current values or read from the inputs' shapes.
    """

    def __init__(
        self, graph: torch.fx.GraphModule, signature: Signature, arguments: Sequence[Any]
    ) -> None:
        super().__init__()
        self.graph, self.signature = graph, signature
        self.numbers = {at: _constant(arguments[at]) for at in signature.numbers}

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        signature = self.signature
        known = self.numbers | dict(zip(signature.inputs + signature.weights, tensors, strict=True))
        known |= {at: known[source].shape[axis] for at, (source, axis) in signature.sizes.items()}
        with Unfused():
            results = self.graph(*map(known.get, range(signature.count)))
        return tuple(map(_as_tensor, results))


def _constant(argument: Any) -> Any:
    value = number(argument)
    return SimpleNamespace(item=lambda: value) if isinstance(argument, torch.Tensor) else value


def _as_tensor(result: Any) -> torch.Tensor:
    if isinstance(result, torch.Tensor):
        return result
    if isinstance(result, int | torch.SymInt) and not isinstance(result, bool):
        return torch.scalar_tensor(result, dtype=torch.int64)
    raise TypeError(f"it returns a {type(result).__name__}")


def _shape_guard(
    program: torch.export.ExportedProgram, inputs: list[int]
) -> Callable[[Sequence[Any]], bool]:
    """Returns a check that a call's input shapes meet what the export assumed about them.

    The export may assume more than Dynamo did, and Dynamo checks only its own guards.
    """
    names = program.graph_signature.user_inputs[: len(inputs)]
    traced = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
    sizes = [size for name in names for size in traced[name].shape]
    fixed = {at: size for at, size in enumerate(sizes) if isinstance(size, int)}
    symbolic = [at for at in range(len(sizes)) if at not in fixed]
    shape_env = sizes[symbolic[0]].node.shape_env if symbolic else None
    code = shape_env and shape_env.produce_guards_expression([sizes[at] for at in symbolic])
    compiled = code and compile(code, "<guards>", "eval")

    def accepts(arguments: Sequence[Any]) -> bool:
        actual = [size for at in inputs for size in arguments[at].shape]
        if any(actual[at] != size for at, size in fixed.items()):
            return False
        return not (shape_env and compiled) or bool(
            shape_env.evaluate_guards_expression(compiled, [actual[at] for at in symbolic])
        )

    return accepts
