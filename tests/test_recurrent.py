"""Recurrent layers against ONNX Runtime."""

import numpy as np
import pytest
from onnx.helper import make_attribute, make_node
from onnx.reference import ReferenceEvaluator
from single_node import Node, floats
from support import assert_close, build_model, normal, reference, save

from tunesmith import InferenceSession

FEATURES, HIDDEN = 7, 19
OPERANDS = ["X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P"]
OPTIONAL = ["B", "initial_h", "initial_c", "P"]
OUTPUTS = ["Y", "Y_h", "Y_c"]

each_direction = pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])


def operands(direction, optional, steps=3, batch=3, features=FEATURES, seed=0):
    directions = 2 if direction == "bidirectional" else 1
    arrays = normal(
        seed,
        X=(steps, batch, features),
        W=(directions, 4 * HIDDEN, features),
        R=(directions, 4 * HIDDEN, HIDDEN),
        B=(directions, 8 * HIDDEN),
        initial_h=(directions, batch, HIDDEN),
        initial_c=(directions, batch, HIDDEN),
        P=(directions, 3 * HIDDEN),
    )
    # Larger weights saturate the gates, and amplify rounding errors from step to step.
    for name in ["W", "R", "B", "P"]:
        arrays[name] *= 0.3
    return {name: arrays[name] for name in ["X", "W", "R", *optional]}


def lstm(arrays, direction, inputs=("X",), outputs=OUTPUTS, **attributes):
    """A model of one layer, and its inputs. The other arrays are its weights."""
    node = make_node(
        "LSTM",
        [name if name in arrays else "" for name in OPERANDS],
        [name if name in outputs else "" for name in OUTPUTS],
        direction=direction,
        hidden_size=HIDDEN,
        **attributes,
    )
    given = {name: arrays[name] for name in inputs}
    weights = {name: array for name, array in arrays.items() if name not in inputs}
    return build_model([node], given, weights), given


@pytest.fixture
def agree(tunesmith, tmp_path):
    def check(model, inputs):
        path = save(model, tmp_path)
        assert_close(tunesmith.run(path, inputs), reference(path, inputs))

    return check


@each_direction
@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("steps", [1, 3, 40])
def test_steps_and_batches(agree, steps, batch, direction):
    agree(*lstm(operands(direction, ["B"], steps, batch), direction))


@each_direction
@pytest.mark.parametrize(
    "optional", [[], *([name] for name in OPTIONAL), OPTIONAL], ids=lambda x: "+".join(x) or "none"
)
def test_optional_operands_as_weights(agree, optional, direction):
    agree(*lstm(operands(direction, optional), direction))


@each_direction
@pytest.mark.parametrize("states", [["initial_h"], ["initial_c"], OPTIONAL[1:3]], ids="+".join)
def test_initial_states_as_inputs(agree, states, direction):
    agree(*lstm(operands(direction, ["B", *states]), direction, inputs=["X", *states]))


def test_every_operand_as_an_input(agree):
    arrays = operands("bidirectional", OPTIONAL)
    agree(*lstm(arrays, "bidirectional", inputs=list(arrays)))


@each_direction
@pytest.mark.parametrize("optional", [[], ["B"], OPTIONAL], ids=["bare", "bias", "peepholes"])
def test_clip(agree, optional, direction):
    agree(*lstm(operands(direction, optional), direction, clip=0.4))


@each_direction
@pytest.mark.parametrize("output", OUTPUTS)
def test_one_output_alone(agree, output, direction):
    agree(*lstm(operands(direction, ["B"]), direction, outputs=[output]))


@pytest.mark.parametrize(("steps", "batch"), [(3, 3), (40, 1)])
def test_two_stacked_layers(agree, steps, batch):
    lower = operands("forward", ["B"], steps, batch)
    upper = operands("forward", ["B"], features=HIDDEN, seed=1)
    inputs = {"X": lower.pop("X")}
    weights = lower | {f"{name}2": upper[name] for name in lower} | {"axis": np.array([1])}
    nodes = [
        make_node("LSTM", ["X", "W", "R", "B"], ["lower"], hidden_size=HIDDEN),
        make_node("Squeeze", ["lower", "axis"], ["X2"]),
        make_node("LSTM", ["X2", "W2", "R2", "B2"], OUTPUTS, hidden_size=HIDDEN),
    ]
    agree(build_model(nodes, inputs, weights), inputs)


def batch_first(arrays):
    """Operands or outputs as `layout=1` orders their axes."""
    orders = dict.fromkeys(["X", "initial_h", "initial_c", "Y_h", "Y_c"], (1, 0, 2))
    orders["Y"] = (2, 0, 1, 3)
    return {
        name: array.transpose(orders[name]).copy() if name in orders else array
        for name, array in arrays.items()
    }


def test_batch_first_matches_the_reference_evaluator(tunesmith, tmp_path):
    # ONNX Runtime lacks this layout.
    arrays = batch_first(operands("forward", ["B"], steps=5))
    model, inputs = lstm(arrays, "forward", outputs=["Y"], layout=1)
    expected = {"Y": ReferenceEvaluator(model).run(["Y"], inputs)[0]}
    assert_close(tunesmith.run(save(model, tmp_path), inputs), expected)


@each_direction
def test_batch_first_only_reorders_the_axes(tunesmith, tmp_path, direction):
    arrays = operands(direction, OPTIONAL, steps=5)
    model, inputs = lstm(arrays, direction)
    expected = batch_first(reference(save(model, tmp_path), inputs))
    model, inputs = lstm(batch_first(arrays), direction, layout=1)
    assert_close(tunesmith.run(save(model, tmp_path), inputs), expected)


@each_direction
def test_sequence_lengths(agree, direction):
    arrays = operands(direction, OPTIONAL) | {"sequence_lens": np.array([3, 1, 2], np.int32)}
    agree(*lstm(arrays, direction))


GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(cell, steps, lengths=None, directions=2, **attributes):
    """A recurrent node, which has initial states and peepholes only if `lengths` is given."""
    rows, outputs = 5 * GATES[cell], 3 if cell == "LSTM" else 2
    weights = [floats(directions, rows, 3), floats(directions, rows, 5) / 4]
    rest = [floats(directions, 2 * rows)]
    if lengths:
        rest += [np.int32(lengths), *(floats(directions, 3, 5) for _ in range(outputs - 1))]
        rest += [floats(directions, 15) / 4] if cell == "LSTM" else []
    attributes |= {"hidden_size": 5, "direction": ["reverse", "bidirectional"][directions - 1]}
    return Node(cell, 14, floats(steps, 3, 3), *weights, *rest, outputs=outputs, **attributes)


@pytest.mark.parametrize("cell", GATES)
@pytest.mark.parametrize("lengths", [None, [4229, 130, 0]])
def test_a_long_layer(cell, lengths):
    layer(cell, 4229, lengths).agrees(1e-4)


def test_a_long_layer_with_the_batch_first():
    node = layer("GRU", 4100, directions=1)
    y, last = node.theirs()
    node.model.graph.node[0].attribute.append(make_attribute("layout", 1))
    node.model.graph.input[0].type.tensor_type.ClearField("shape")
    node.feeds["x0"] = node.feeds["x0"].transpose(1, 0, 2)
    node.gives(y.transpose(2, 0, 1, 3), last.transpose(1, 0, 2), tolerance=1e-4)


def test_every_length_runs_in_one_session():
    node = layer("LSTM", 1, directions=1)
    node.model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "steps"
    session = InferenceSession(node.model.SerializeToString())
    for steps in [257, 3, 100_000, 258, 259]:
        node.feeds["x0"] = floats(steps, 3, 3)
        for ours, theirs in zip(session.run(None, node.feeds), node.theirs(), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_long_linear_attention():
    operands = [*(floats(1, 4100, 4) / 4 for _ in range(3)), None, -np.abs(floats(1, 4100, 2))]
    heads = {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "gated"}
    node = Node("LinearAttention", 29, *operands, outputs=2, fed=4, **heads)
    node.gives(*ReferenceEvaluator(node.model).run(None, node.feeds), tolerance=1e-5)


@pytest.mark.parametrize("cell", GATES)
def test_a_sequence_of_no_steps_ends_in_zeros(cell):
    layer(cell, 4, [4, 0, 2]).agrees()
    y, *state = layer(cell, 0, [0, 0, 0]).ours()
    assert y.shape == (0, 2, 3, 5)
    np.testing.assert_array_equal(state, np.zeros((len(state), 2, 3, 5)))


@pytest.mark.parametrize("cell", GATES)
def test_a_clip_of_zero_is_none(cell):
    node = layer(cell, 4)
    expected = node.theirs()
    node.model.graph.node[0].attribute.append(make_attribute("clip", 0.0))
    node.gives(*expected, tolerance=1e-5)


def test_a_long_layer_has_the_nodes_of_one_step(tunesmith, tmp_path):
    def graph(steps):
        path = save(layer("LSTM", steps).model, tmp_path)
        return tunesmith.call("show", path, "--stage", "graph").stdout

    short, long = graph(300), graph(30_000)
    assert long.count("30000 trips") == 2
    assert long.count("\n") == short.count("\n")


def test_a_profile_covers_every_step(tunesmith, tmp_path):
    def flops(steps):
        path = save(layer("RNN", steps, directions=1).model, tmp_path)
        rows = tunesmith.report("bench", path, "--profile", "--runs", 2)["profile"]
        return sum(row["gflops"] * row["ms"] for row in rows)

    assert flops(200) == pytest.approx(2 * flops(100), rel=0.01)


def test_a_layer_of_fixed_shape_stays_one_plan_that_can_be_exported(tunesmith, tmp_path):
    node = layer("RNN", 300)
    node.agrees(1e-4)
    tunesmith.call("export", save(node.model, tmp_path), "--out", "library")
