"""Models in which one node has very many inputs or outputs."""

from collections.abc import Callable
from functools import partial

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

ROWS, WIDTH = 4, 16


def build(
    nodes: list[NodeProto], inputs: dict[str, list[int]], weights: list[str], outputs: list[str]
) -> ModelProto:
    random = np.random.default_rng(0)
    graph = helper.make_graph(
        nodes,
        "wide",
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n, shape in inputs.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [
            numpy_helper.from_array(random.standard_normal((WIDTH, WIDTH), np.float32), name)
            for name in weights
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def pieces(count: int) -> list[str]:
    return [f"p{at}" for at in range(count)]


def of_products(operator: str, count: int, axis: int | None = None) -> ModelProto:
    names = pieces(count)
    nodes = [helper.make_node("MatMul", ["x", f"w{name}"], [name]) for name in names]
    nodes.append(helper.make_node(operator, names, ["y"], axis=axis))
    return build(nodes, {"x": [ROWS, WIDTH]}, [f"w{name}" for name in names], ["y"])


def concat_of_inputs(count: int) -> ModelProto:
    node = helper.make_node("Concat", pieces(count), ["y"], axis=0)
    return build([node], {name: [ROWS, WIDTH] for name in pieces(count)}, [], ["y"])


def split(count: int) -> ModelProto:
    node = helper.make_node("Split", ["x"], pieces(count), axis=1, num_outputs=count)
    return build([node], {"x": [ROWS, WIDTH * count]}, [], pieces(count))


MODELS: dict[str, Callable[[int], ModelProto]] = {
    "Concat of products by rows": partial(of_products, "Concat", axis=0),
    "Concat of products by columns": partial(of_products, "Concat", axis=1),
    "Sum of products": partial(of_products, "Sum"),
    "Max of products": partial(of_products, "Max"),
    "Concat of inputs": concat_of_inputs,
    "Split into outputs": split,
}
