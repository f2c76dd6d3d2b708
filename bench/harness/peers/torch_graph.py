"""A zoo network as PyTorch calls, with batch norms folded and, if wanted, cuDNN's fused ReLU."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from ..contestants import BenchmarkError

functional = torch.nn.functional


@dataclass
class Node:
    operator: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any] = field(default_factory=dict)


def read(path: Path) -> tuple[list[Node], dict[str, Tensor]]:
    graph = onnx.load(path).graph
    nodes = [
        Node(
            node.op_type,
            list(node.input),
            node.output[0],
            {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute},
        )
        for node in graph.node
    ]
    arrays = {weight.name: numpy_helper.to_array(weight) for weight in graph.initializer}
    return nodes, {name: torch.tensor(array).cuda() for name, array in arrays.items()}


def absorb(nodes: list[Node], merge: Callable[[Node, Node], bool]) -> list[Node]:
    """Replaces a node by its producer wherever `merge` has fused the node into it."""
    readers, kept = Counter(name for node in nodes for name in node.inputs), list[Node]()
    for node in nodes:
        producers = [earlier for earlier in kept if earlier.output == node.inputs[0]]
        if producers and readers[node.inputs[0]] == 1 and merge(producers[0], node):
            kept.remove(producers[0])
            producers[0].output, node = node.output, producers[0]
        kept.append(node)
    return kept


def fold_norm(weights: dict[str, Tensor], conv: Node, norm: Node) -> bool:
    if norm.operator != "BatchNormalization" or not conv.operator.startswith("Conv"):
        return False
    gamma, beta, mean, variance = (weights[name] for name in norm.inputs[1:])
    scale = gamma / torch.sqrt(variance + norm.attributes.get("epsilon", 1e-5))
    bias = weights[conv.inputs[2]] if len(conv.inputs) > 2 else 0
    along = scale[:, None, None, None] if conv.operator == "Conv" else scale[:, None, None]
    weights[conv.inputs[1]] = weights[conv.inputs[1]] * along
    weights[norm.output + ".bias"] = (bias - mean) * scale + beta
    conv.inputs[2:] = [norm.output + ".bias"]
    return True


def fuse_epilogue(conv: Node, reader: Node) -> bool:
    """Fuses a Relu or an Add into a convolution.

    A Relu must follow an Add, as it does in the zoo.
    """
    is_dense = conv.attributes.get("group", 1) == 1 and len(conv.inputs) > 2
    if conv.operator != "Conv" or not is_dense or reader.operator not in ("Add", "Relu"):
        return False
    conv.inputs += reader.inputs[1:]
    conv.operator = "ConvRelu" if reader.operator == "Relu" else "Conv"
    return True


def recurrent(w: Tensor, r: Tensor, bias: Tensor) -> Callable[..., Tensor]:
    layer = torch.nn.LSTM(w.shape[2], r.shape[2]).cuda().requires_grad_(False)
    # ONNX orders the gates i, o, f, c, and PyTorch i, f, c, o.
    for parameter, value in zip(layer.parameters(), [w[0], r[0], *bias[0].chunk(2)], strict=True):
        parameter.copy_(torch.cat([value.chunk(4)[gate] for gate in (0, 2, 3, 1)]))
    layer.eval().flatten_parameters()
    return lambda x, *_: layer(x)[0][:, None]


def operation(node: Node, weights: dict[str, Tensor]) -> Callable[..., Tensor]:
    attributes = node.attributes
    stride, pad = attributes.get("strides", [1, 1]), attributes.get("pads", [0, 0])[:2]

    def conv_relu(x: Tensor, w: Tensor, b: Tensor, z: Tensor | None = None) -> Tensor:
        if z is None:
            return torch.cudnn_convolution_relu(x, w, b, stride, pad, [1, 1], 1)
        return torch.cudnn_convolution_add_relu(x, w, z, 1, b, stride, pad, [1, 1], 1)

    if node.operator == "LSTM":
        return recurrent(*(weights[name] for name in node.inputs[1:]))
    operations: dict[str, Callable[..., Tensor]] = {
        "Conv": lambda x, w, b=None: functional.conv2d(
            x, w, b, stride, pad, 1, attributes.get("group", 1)
        ),
        "ConvRelu": conv_relu,
        "ConvTranspose": lambda x, w, b=None: functional.conv_transpose2d(x, w, b, stride, pad),
        "MaxPool": lambda x: functional.max_pool2d(x, attributes["kernel_shape"], stride, pad),
        "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
        "Flatten": lambda x: x.flatten(1),
        "Squeeze": lambda x, _: x.squeeze(1),
        "Gather": lambda table, index: functional.embedding(index, table),
        "Gemm": functional.linear,
        "MatMul": torch.matmul,
        "Add": torch.add,
        "Relu": torch.relu_,
        "Tanh": torch.tanh_,
    }
    if node.operator not in operations:
        raise BenchmarkError(f"the PyTorch peer has no {node.operator}")
    return operations[node.operator]


def network(path: Path, channels_last: bool, fused: bool) -> Callable[[Tensor], Tensor]:
    nodes, weights = read(path)
    nodes = absorb(nodes, lambda conv, norm: fold_norm(weights, conv, norm))
    nodes = absorb(nodes, fuse_epilogue) if fused else nodes

    def ordered(x: Tensor) -> Tensor:
        is_image = channels_last and x.dim() == 4
        return x.contiguous(memory_format=torch.channels_last) if is_image else x

    weights = {name: ordered(value) for name, value in weights.items()}
    steps = [(node, operation(node, weights)) for node in nodes]

    def forward(x: Tensor) -> Tensor:
        values = weights | {"input": ordered(x)}
        for node, step in steps:
            values[node.output] = step(*(values[name] for name in node.inputs))
        return values[nodes[-1].output].contiguous()

    return forward
