"""Classifies the arguments and results of one of Dynamo's graphs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from tunesmith._torch.state import final_grad_mode, find_setter


class Signature:
    """The role of each of a graph's arguments, which are identified by position.

    Attributes:
        weights: Parameters and buffers, which are packed.
        inputs: The other tensors.
        sizes: Integers that equal a dynamic size of an input, mapped to that input and axis.
        numbers: Any other numbers, for whose values the graph is specialised.
        open_axes: For each input, the axes whose size may change.
        grad_mode: The value of `torch.is_grad_enabled` after the graph, or None if it is not set.
        refusal: Why Tunesmith cannot run the graph, if that is known before exporting it.
    """

    def __init__(self, graph: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> None:
        nodes = graph.graph.find_nodes(op="placeholder")
        traced = [node.meta.get("example_value") for node in nodes]
        self.weights: list[int] = []
        self.inputs: list[int] = []
        others = []
        for at, (node, example) in enumerate(zip(nodes, example_inputs, strict=True)):
            if not isinstance(example, torch.Tensor) or _is_wrapped_number(node, example):
                others.append(at)
            elif _is_weight(node, example) and not _open_axes(traced[at]):
                self.weights.append(at)
            else:
                self.inputs.append(at)
        self.open_axes = {at: _open_axes(traced[at]) for at in self.inputs}
        axes = {
            str(traced[at].shape[axis]): (at, axis)
            for at in self.inputs
            for axis in self.open_axes[at]
        }
        self.sizes = {at: axes[str(traced[at])] for at in others if str(traced[at]) in axes}
        self.numbers = [at for at in others if at not in self.sizes and nodes[at].users]
        self.count = len(nodes)

        results = [_traced(node) for node in graph.graph.output_node().args[0]]
        self.gives_tensor = [isinstance(result, torch.Tensor) for result in results]
        self.grad_mode = final_grad_mode(graph)
        self.refusal = _find_refusal(graph, _tensors(traced), _tensors(results))

    def constants(self, arguments: Sequence[Any]) -> tuple[str, ...]:
        """A cache key for the `numbers`. As text, 0.0 differs from -0.0 and NaN equals NaN."""
        return tuple(repr(number(arguments[at])) for at in self.numbers)


def number(argument: Any) -> Any:
    return argument.item() if isinstance(argument, torch.Tensor) else argument


def _traced(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, torch.fx.Node) else node


def _tensors(values: Sequence[Any]) -> list[torch.Tensor]:
    return [value for value in values if isinstance(value, torch.Tensor)]


def _is_weight(node: torch.fx.Node, example: torch.Tensor) -> bool:
    marks = node.meta.get("tensor_dict", {})
    return isinstance(example, torch.nn.Parameter) or "_dynamo_static_input_type" in marks


def _is_wrapped_number(node: torch.fx.Node, example: torch.Tensor) -> bool:
    """Whether this is a float that Dynamo passes as a tensor, for the graph to call `item` on."""
    return example.dim() == 0 and all(user.target == "item" for user in node.users)


def _open_axes(tensor: torch.Tensor) -> list[int]:
    return [
        axis
        for axis, size in enumerate(tensor.shape)
        if isinstance(size, torch.SymInt) and not size.node.expr.is_number
    ]


def _find_refusal(
    graph: torch.fx.GraphModule, arguments: list[torch.Tensor], results: list[torch.Tensor]
) -> str | None:
    if setter := find_setter(graph):
        return f"it changes PyTorch's state, with `{setter}`"
    if any(result.requires_grad for result in results):
        return "it needs gradients; for inference, call it under torch.no_grad()"
    for tensor in arguments + results:
        if tensor.device.type != "cpu" or tensor.layout != torch.strided:
            return f"it has a {tensor.layout} tensor on {tensor.device}, not a dense one on the CPU"
    memory = {StorageWeakRef(argument.untyped_storage()) for argument in arguments}
    if any(StorageWeakRef(result.untyped_storage()) in memory for result in results):
        return "it returns a view of an argument"
    return None
