"""ONNX Runtime's operators for attention, on random attributes, against ONNX Runtime."""

import numpy as np
import pytest
from beside import SEEDS, Draw, Weight, agree, assert_same, onnx_runtime
from onnx import TensorProto, helper, numpy_helper

import tunesmith

MS = "com.microsoft."
CACHED = ["y", "keys", "values"]


@pytest.fixture(params=SEEDS)
def draw(request):
    return Draw(request.param)


def some_mask(draw, length, total, *others):
    flags = draw.integers(0, 2, 2, length, total) | (np.arange(total) == 0)
    return draw.pick(None, flags[:, 0].copy(), flags, np.int32([total, 2]), *others)


def test_attention(draw):
    past = draw.maybe(draw.floats(2, 2, 3, 4, 8))
    total, widths = (5, draw.maybe([24, 24, 12])) if past is None else (9, None)
    columns, mask = sum(widths or [72]), some_mask(draw, 5, total, np.int32([total, 4, 0, 0]))
    outputs = ["y"] if past is None else ["y", "present"]
    shared = {"num_heads": 3, "unidirectional": draw.pick(0, 1), "scale": draw.maybe(0.2)}
    weights, bias = Weight(draw.floats(10, columns) / 3), Weight(draw.floats(columns))
    added = draw.maybe(draw.floats(draw.pick(1, 2), draw.pick(1, 3), 5, total))
    agree(
        MS + "Attention",
        [draw.floats(2, 5, 10), weights, bias, mask, past, added if past is None else None],
        outputs,
        qkv_hidden_sizes=widths,
        mask_filter_value=draw.maybe(-3.0),
        **shared,
    )
    dtype, shape = draw.pick(np.uint8, np.int8), draw.pick((), (72,))
    inputs = [draw.bytes(np.uint8, 2, 5, 10), Weight(draw.bytes(dtype, 10, 72))]
    inputs += [Weight(draw.floats(72)), draw.scales(), Weight(draw.scales(*shape) / 20), mask]
    inputs += [draw.zero_points(np.uint8), Weight(draw.zero_points(dtype, *shape)), past]
    agree(MS + "QAttention", inputs, outputs, **shared)


def test_multi_head_attention(draw):
    length, form = draw.pick(1, 5), draw.pick("self", "cross", "past", "heads")
    keys = length if form in ("self", "past") else 7
    total, width = keys + 4 * (form == "past"), 4 if form == "cross" else 8
    k, v = draw.floats(2, keys, 24), draw.floats(2, keys, 3 * width)
    if form == "heads":
        k, v = draw.floats(2, 3, keys, 8), draw.floats(2, 3, keys, 8)
    bias = None if form == "heads" else draw.maybe(Weight(draw.floats(48 + 3 * width)))
    added = draw.maybe(draw.floats(draw.pick(1, 2), 3, length, total))
    past = [draw.floats(2, 3, 4, 8) for _ in "kv"] if form == "past" else []
    mask = some_mask(draw, length, total) if total > 1 else None
    agree(
        MS + "MultiHeadAttention",
        [draw.floats(2, length, 24), k, v, bias, mask, added, *past],
        CACHED if past else ["y"],
        num_heads=3,
        scale=draw.maybe(0.2),
        unidirectional=draw.pick(0, 1) if keys == length else 0,
    )


def test_rotary_embedding(draw):
    x, part = draw.floats(*draw.pick((2, 5, 48), (2, 3, 5, 16))), draw.maybe(8)
    positions = draw.pick(np.int64([3]), draw.integers(0, 20, 2, 5, dtype=np.int64))
    tables = [Weight(draw.floats(20, (part or 16) // 2)) for _ in "cs"]
    agree(
        MS + "RotaryEmbedding",
        [x, positions, *tables],
        interleaved=draw.pick(0, 1),
        num_heads=3 if part else draw.maybe(3),
        rotary_embedding_dim=part,
        scale=draw.maybe(1.0),
    )


# The batch, the new steps, the rows of the cache, and each sequence's length afterwards.
SITUATIONS = {
    "prompt": (2, 5, 0, [5, 5]),
    "step": (2, 1, 6, [7, 7]),
    "second prompt": (1, 3, 4, [7]),
    "padded step": (2, 1, 6, [7, 4]),
    "prompt in a buffer": (2, 5, 12, [5, 5]),
    "step in a buffer": (2, 1, 12, [3, 8]),
}


@pytest.mark.parametrize("situation", SITUATIONS)
def test_group_query_attention(draw, situation):
    (batch, length, rows, lengths), shared = SITUATIONS[situation], draw.pick(1, 2, 4)
    qkv = [draw.floats(batch, length, 32 * heads) for heads in (4, shared, shared)]
    qkv = draw.pick(qkv, [np.concatenate(qkv, axis=2), None, None])
    past = [draw.floats(batch, shared, rows, 32) for _ in "kv"]
    rotates, total, pairs = draw.pick(0, 1, 1), max(lengths), draw.pick(16, 8)
    tables = [Weight(draw.floats(20, pairs)) if rotates else None for _ in "cs"]
    ids = draw.maybe(draw.integers(0, 9, batch, length, dtype=np.int64)) if rotates else None
    added = draw.maybe(draw.floats(draw.pick(1, batch), draw.pick(1, 4), length, total))
    sizes = [np.int32(lengths) - 1, np.array(total, np.int32)]
    causal = draw.pick(None, 1, 0)
    agree(
        MS + "GroupQueryAttention",
        [*qkv, *past, *sizes, *tables, ids, added, draw.maybe(Weight(draw.floats(4)))],
        CACHED,
        open_axes=draw.pick((), (0, 2)),
        num_heads=4,
        kv_num_heads=shared,
        do_rotary=rotates,
        rotary_interleaved=draw.pick(0, 1),
        scale=draw.maybe(0.1),
        softcap=draw.maybe(2.0),
        smooth_softmax=draw.maybe(1),
        causal=causal,
        local_window_size=None if causal == 0 else draw.maybe(3),
    )


def decoder(draw):
    """One layer as onnxruntime-genai writes it, with its lengths worked out from the mask."""
    weights = {"one": np.int64([1]), "axis": np.int64(1)}
    weights |= {name: draw.floats(64, 8) for name in ("cos", "sin")}
    inputs = ["x", "", "", "past_keys", "past_values", "last", "total", "cos", "sin"]
    nodes = [
        helper.make_node("ReduceSum", ["mask", "one"], ["count"], keepdims=0),
        helper.make_node("Sub", ["count", "one"], ["wide_last"]),
        helper.make_node("Shape", ["mask"], ["shape"]),
        helper.make_node("Gather", ["shape", "axis"], ["wide_total"]),
        *(helper.make_node("Cast", [f"wide_{it}"], [it], to=6) for it in ("last", "total")),
        helper.make_node(
            "GroupQueryAttention",
            inputs,
            CACHED,
            domain="com.microsoft",
            num_heads=4,
            kv_num_heads=2,
            do_rotary=1,
        ),
    ]
    declared, cache = helper.make_tensor_value_info, ["batch", 2, "past", 16]
    graph = helper.make_graph(
        nodes,
        "decoder",
        [
            declared("x", TensorProto.FLOAT, ["batch", "length", 128]),
            declared("mask", TensorProto.INT64, ["batch", "total"]),
            *(declared(name, TensorProto.FLOAT, cache) for name in ("past_keys", "past_values")),
        ],
        [declared(name, TensorProto.FLOAT, None) for name in CACHED],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def generate(session, padding, steps):
    """Yields the outputs of each step, after a prompt of 5 of which the second row has fewer."""
    draw, mask = Draw(1), (np.arange(5) < [[5], [5 - padding]]).astype(np.int64)
    keys = values = np.zeros((2, 2, 0, 16), np.float32)
    for length in [5] + [1] * steps:
        feeds = {"mask": mask, "past_keys": keys, "past_values": values}
        y, keys, values = session.run(None, feeds | {"x": draw.floats(2, length, 128)})
        # What a row gives for its padding is not specified.
        yield [y * mask[:, -length:, None].astype(np.float32), keys, values]
        mask = np.pad(mask, [(0, 0), (0, 1)], constant_values=1)


def test_a_decoder_takes_padded_and_whole_batches_in_turn():
    model = decoder(Draw(0))
    ours, theirs = tunesmith.InferenceSession(model.SerializeToString()), onnx_runtime(model)
    for padding in (0, 2, 0):
        steps = (generate(session, padding, 4) for session in (ours, theirs))
        for actual, expected in zip(*steps, strict=True):
            assert_same(actual, expected)


def test_a_cache_without_padding_grows_in_place():
    session = tunesmith.InferenceSession(decoder(Draw(0)).SerializeToString())
    addresses = [outputs[1].ctypes.data for outputs in generate(session, 0, 12)]
    assert len(set(addresses[-6:])) == 1


def test_a_length_beyond_the_cache_is_an_error():
    session = tunesmith.InferenceSession(decoder(Draw(0)).SerializeToString())
    past = np.zeros((1, 2, 3, 16), np.float32)
    feeds = {"x": Draw(0).floats(1, 1, 128), "past_keys": past, "past_values": past}
    with pytest.raises(tunesmith.Error, match="out of range"):
        session.run(None, feeds | {"mask": np.int64([[1, 1, 1, 9]])})
