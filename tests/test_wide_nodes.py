"""Nodes with very many inputs or outputs give the right values, from a few small tasks."""

import numpy as np
import pytest
from onnx import ModelProto
from onnx.helper import make_node
from support import Arrays, Tunesmith, assert_close, build_model, normal, reference, save

# Three levels of a tree, with a group of one at the end of the first two.
COUNT = 257
PARTS = [f"p{at}" for at in range(COUNT)]


def check(tunesmith: Tunesmith, model: ModelProto, inputs: Arrays, most_tasks: int) -> None:
    path = save(model, tunesmith.folder)
    assert_close(tunesmith.run(path, inputs), reference(path, inputs))
    text = tunesmith.report("show", path, "--stage", "expr")["text"]
    heads = [line for line in text.splitlines() if line.startswith("def ")]
    assert 0 < len(heads) <= most_tasks
    assert max(head.count(": ") for head in heads) < 100


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [("Concat", {"axis": axis}) for axis in (0, 1, -1)]
    + [(name, {}) for name in ("Sum", "Mean", "Max", "Min")],
)
def test_products(tunesmith: Tunesmith, operator: str, attributes: dict[str, int]) -> None:
    inputs, weights = normal(x=(2, 3, 8)), normal(1, **{f"w{p}": (8, 5) for p in PARTS})
    nodes = [make_node("MatMul", ["x", f"w{part}"], [part]) for part in PARTS]
    nodes.append(make_node(operator, PARTS, ["y"], **attributes))
    check(tunesmith, build_model(nodes, inputs, weights), inputs, most_tasks=10)


@pytest.mark.parametrize("rows", [1, 3])
def test_inputs_weights_and_repeats_of_several_sizes(tunesmith: Tunesmith, rows: int) -> None:
    arrays = normal(**{part: (rows, at % 4, 2) for at, part in enumerate(PARTS[:60])})
    weights = {part: arrays.pop(part) for part in PARTS[5:60:11]}
    nodes = [
        make_node("Relu", ["p1"], ["computed"]),
        make_node("Concat", [*PARTS[:60], "p3", "computed", "computed"], ["whole"], axis=1),
        make_node("Tanh", ["whole"], ["y"]),
    ]
    check(tunesmith, build_model(nodes, arrays, weights), arrays, most_tasks=20)


def test_terms_that_broadcast(tunesmith: Tunesmith) -> None:
    shapes = [(4, 1)] * 20 + [()] * 20 + [(3, 1, 5)]
    inputs = normal(**dict(zip(PARTS, shapes, strict=False)))
    model = build_model([make_node("Mean", list(inputs), ["y"])], inputs, {})
    check(tunesmith, model, inputs, most_tasks=4)


def test_convolutions_joined_on_their_channels(tunesmith: Tunesmith) -> None:
    inputs = normal(x=(1, 4, 5, 5))
    weights = normal(1, last=(16, 640, 1, 1), **{f"w{p}": (16, 4, 3, 3) for p in PARTS[:40]})
    nodes = [make_node("Conv", ["x", f"w{part}"], [part]) for part in PARTS[:40]]
    nodes.append(make_node("Concat", PARTS[:40], ["whole"], axis=1))
    nodes.append(make_node("Conv", ["whole", "last"], ["y"]))
    check(tunesmith, build_model(nodes, inputs, weights), inputs, most_tasks=2)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("is_read", [False, True])
def test_split(tunesmith: Tunesmith, axis: int, is_read: bool) -> None:
    sizes = np.array([1 + at % 2 for at in range(COUNT)])
    inputs = normal(x=(3, sizes.sum(), 4) if axis else (sizes.sum(), 3, 4))
    nodes, weights = [make_node("Split", ["x", "sizes"], PARTS, axis=axis)], {"sizes": sizes}
    if is_read:
        nodes += [make_node("MatMul", [part, "w"], [f"y{part}"]) for part in PARTS]
        weights |= normal(1, w=(4, 6))
    check(tunesmith, build_model(nodes, inputs, weights), inputs, most_tasks=3)
