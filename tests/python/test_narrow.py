"""Quantized models, 16-bit floats and narrow formulas, beside ONNX Runtime and NumPy."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnxruntime import quantization
from samples import parse

import tunesmith

RANDOM = np.random.default_rng(0)
PRODUCT = "def f(A: {}[M, K], W: const {}[K, N]) -> Y {{ Y[i, j] = sum[k](A[i, k] * W[k, j]) }}"


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def extremes(dtype, *shape):
    limits = np.iinfo(dtype)
    return RANDOM.choice(np.array([limits.min, limits.max, limits.max], dtype), shape)


def error(got, wanted):
    return np.linalg.norm(got.astype(np.float64) - wanted) / np.linalg.norm(wanted)


def oracle(model, feeds):
    """Unoptimised, ONNX Runtime computes a quantized pair's floats as the file spells them."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options).run(None, feeds)[0]


def command(*arguments):
    words = [sys.executable, "-m", "tunesmith", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, check=False)


def network(path, height="h"):
    """Strided, padded, depthwise and residual layers, pools, a concatenation and a dense head."""
    shapes = {"a": (16, 3, 3, 3), "b": (16, 16, 3, 3), "c": (16, 1, 3, 3), "d": (20, 32, 1, 1)}
    weights = {name: normal(*shape) / np.prod(shape[1:]) ** 0.5 for name, shape in shapes.items()}
    weights |= {"bias": normal(16), "e": normal(20, 10)}
    graph = f"""g (float[1, 3, {height}, 24] x) => (float[1, 10] y) {{
        c1 = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, a, bias) r1 = Relu(c1)
        p = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(r1)
        c2 = Conv<pads = [1, 1, 1, 1]>(p, b) s = Add(c2, p)
        c3 = Conv<pads = [1, 1, 1, 1], group = 16>(s, c) j = Concat<axis = 1>(c3, s)
        c4 = Conv(j, d) m = GlobalAveragePool(c4) f = Flatten(m) y = MatMul(f, e)
    }}"""
    path.write_bytes(parse(graph, **{k: v.astype(np.float32) for k, v in weights.items()}))
    return path


class Calibration:
    def __init__(self, x):
        self.left = [{"x": x}]

    def get_next(self):
        return self.left.pop() if self.left else None


@pytest.mark.parametrize(
    ("activations", "weights", "per_channel", "reduce_range", "height"),
    [
        ("QUInt8", "QInt8", True, False, 24),
        ("QInt8", "QInt8", False, False, "h"),
        ("QUInt8", "QInt8", True, True, "h"),
        ("QUInt8", "QUInt8", False, False, 24),
        ("QUInt16", "QInt16", False, False, 24),
    ],
)
def test_a_static_model_gives_what_its_file_spells(
    tmp_path, activations, weights, per_channel, reduce_range, height
):
    model, x = str(tmp_path / "q.onnx"), normal(1, 3, 24, 24)
    quantization.quantize_static(
        network(tmp_path / "f.onnx", height),
        model,
        Calibration(x),
        activation_type=quantization.QuantType[activations],
        weight_type=quantization.QuantType[weights],
        per_channel=per_channel,
        reduce_range=reduce_range,
    )
    session = tunesmith.InferenceSession(model)
    for feed in [x] if height == 24 else [x, x[:, :, :13].copy()]:
        assert error(session.run(None, {"x": feed})[0], oracle(model, {"x": feed})) < 0.01


@pytest.mark.parametrize("weights", ["QInt8", "QUInt8"])
def test_a_dynamic_model_gives_what_its_file_spells(tmp_path, weights):
    model, x = str(tmp_path / "q.onnx"), {"x": normal(1, 3, 17, 24)}
    kind = quantization.QuantType[weights]
    quantization.quantize_dynamic(network(tmp_path / "f.onnx"), model, weight_type=kind)
    assert error(tunesmith.InferenceSession(model).run(None, x)[0], oracle(model, x)) < 0.01


@pytest.mark.parametrize("target", ["native", "neon+dot"])
def test_an_exported_static_model_gives_what_its_file_spells(tmp_path, target):
    compiler, *launcher = (
        ["cc"] if target == "native" else ["aarch64-linux-gnu-gcc", "qemu-aarch64"]
    )
    if not all(map(shutil.which, [compiler, *launcher])):
        pytest.skip("needs a cross compiler and QEMU")
    model, x = tmp_path / "q.onnx", normal(1, 3, 24, 24)
    quantization.quantize_static(network(tmp_path / "f.onnx", 24), model, Calibration(x))
    assert command("export", model, "--target", target, "--out", tmp_path).returncode == 0
    build = [compiler, *["-static"] * len(launcher), "example.c", "libmodel.a", "-lpthread", "-lm"]
    subprocess.run(build, cwd=tmp_path, check=True)
    x.tofile(tmp_path / "x")
    subprocess.run([*launcher, "./a.out", "2", "1", "x", "y"], cwd=tmp_path, check=True)
    assert error(np.fromfile(tmp_path / "y", np.float32), oracle(str(model), {"x": x})) < 0.01


def test_a_static_model_stays_in_bytes_and_tunes_without_failures(tmp_path):
    model, x = tmp_path / "q.onnx", normal(1, 3, 24, 24)
    quantization.quantize_static(network(tmp_path / "f.onnx", 24), model, Calibration(x))
    schedules = command("show", model, "--target", "avx512+vnni", "--stage", "asm").stdout
    assert "vpdpbusd" in schedules
    report = command("tune", model, "--trials", 40, "--db", tmp_path / "t.db", "--json").stdout
    assert json.loads(report)["failures"] in ({}, dict.fromkeys(json.loads(report)["failures"], 0))
    tuned = tunesmith.InferenceSession(model, db=tmp_path / "t.db").run(None, {"x": x})[0]
    assert error(tuned, oracle(str(model), {"x": x})) < 0.01


@pytest.mark.parametrize("data", [np.uint8, np.int8])
@pytest.mark.parametrize("weights", [np.uint8, np.int8])
def test_integer_products_are_exact_at_the_ends_of_their_range(data, weights):
    x, w = extremes(data, 9, 300), extremes(weights, 300, 37)
    zeros = {"xz": np.array(3, data), "wz": extremes(weights, 37)}
    graph = f"g ({data.__name__}[9, 300] x) => (int32[] y) {{ y = MatMulInteger(x, w, xz, wz) }}"
    y = tunesmith.InferenceSession(parse(graph, w=w, **zeros)).run(None, {"x": x})[0]
    assert y.tolist() == ((x.astype(int) - 3) @ (w.astype(int) - zeros["wz"])).tolist()


@pytest.mark.parametrize("channels", [64, 300])
def test_integer_windows_are_exact_where_every_product_is_largest(channels):
    x, w = (
        np.full((1, channels, 12, 12), 255, np.uint8),
        np.full((32, channels, 3, 3), -128, np.int8),
    )
    body = "y = ConvInteger<pads = [1, 1, 1, 1]>(x, w)"
    model = parse(f"g (uint8[1, {channels}, 12, 12] x) => (int32[] y) {{ {body} }}", w=w)
    taps = np.outer(*[[2, *[3] * 10, 2]] * 2)
    y = tunesmith.InferenceSession(model).run(None, {"x": x})[0]
    assert (y == -128 * 255 * channels * taps).all()


def test_weights_of_a_reduced_range_are_exact_at_its_ends():
    x, w = extremes(np.uint8, 8, 64), RANDOM.choice(np.array([-64, 64], np.int8), (64, 32))
    for largest in (64, 65):
        w[:2] = largest
        model = parse("g (uint8[8, 64] x) => (int32[] y) { y = MatMulInteger(x, w) }", w=w)
        y = tunesmith.InferenceSession(model).run(None, {"x": x})[0]
        assert y.tolist() == (x.astype(int) @ w).tolist()


@pytest.mark.parametrize(
    ("bits", "depth", "columns", "block", "zeros", "level", "rows"),
    [
        (4, 256, 160, 32, None, 0, 1),
        (4, 256, 160, 32, None, 4, "m"),
        (4, 96, 19, 32, "packed", 4, 7),
        (4, 100, 24, 16, "packed", 4, 1),
        (4, 100, 200, 64, "float", 1, "m"),
        (4, 512, 64, 128, "packed", 0, 20),
        (8, 128, 136, 32, "packed", 4, 5),
        (8, 70, 9, 16, None, 0, 2),
        (2, 64, 8, 16, "packed", 0, 3),
    ],
)
def test_block_weights_equal_their_definition(bits, depth, columns, block, zeros, level, rows):
    def packed(values):
        per_byte = 8 // bits
        values = np.pad(values, [(0, 0), (0, -values.shape[1] % per_byte)])
        return (values.reshape(columns, -1, per_byte) << bits * np.arange(per_byte)).sum(-1)

    blocks = -(-depth // block)
    w, scales = RANDOM.integers(1 << bits, size=(columns, blocks * block)), normal(columns, blocks)
    z = (
        RANDOM.integers(1 << bits, size=scales.shape)
        if zeros
        else np.full(scales.shape, 1 << bits - 1)
    )
    stored = {"w": packed(w).astype(np.uint8).reshape(columns, blocks, -1), "s": scales.ravel()}
    if zeros:
        stored["z"] = (
            z.astype(np.float32) if zeros == "float" else packed(z).astype(np.uint8).ravel()
        )
    attributes = {
        "K": depth,
        "N": columns,
        "bits": bits,
        "block_size": block,
        "accuracy_level": level,
    }
    node = helper.make_node(
        "MatMulNBits", ["x", *stored], ["y"], domain="com.microsoft", **attributes
    )
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [rows, size])
        for name, size in [("x", depth), ("y", columns)]
    )
    graph = helper.make_graph(
        [node], "g", [x], [y], [numpy_helper.from_array(v, k) for k, v in stored.items()]
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    session = tunesmith.InferenceSession(model)
    matrix = ((w - z.repeat(block, 1)) * scales.repeat(block, 1))[:, :depth].T
    for count in [1, 13] if rows == "m" else [rows]:
        feed = {"x": normal(count, depth)}
        got = session.run(None, feed)[0]
        assert error(got, feed["x"] @ matrix) < (0.01 if level == 4 else 1e-5)
        if bits == 4:
            assert error(got, oracle(model, feed)) < (0.02 if level == 4 else 1e-5)


def test_half_weights_are_summed_in_f32():
    w, x = normal(300, 200).astype(np.float16), normal(3, 300)
    graph = "g (float[m, 300] x) => (float[] y) { f = Cast<to = 1>(w) y = MatMul(x, f) }"
    y = tunesmith.InferenceSession(parse(graph, w=w)).run(None, {"x": x})[0]
    assert error(y, x.astype(np.float64) @ w) < 1e-6


def test_bf16_is_asked_for_and_its_error_is_reported(tmp_path):
    w, x, path = normal(256, 128), normal(4, 256), tmp_path / "m.onnx"
    path.write_bytes(parse("g (float[4, 256] x) => (float[] y) { y = MatMul(x, w) }", w=w))
    full, rounded = (
        error(tunesmith.InferenceSession(path, **options).run(None, {"x": x})[0], x @ w)
        for options in ({}, {"precision": "bf16"})
    )
    assert full < 1e-6 < 1e-4 < rounded < 1e-2
    shown = command(
        "show", path, "--precision", "bf16", "--target", "avx512+bf16", "--stage", "asm"
    )
    assert "vdpbf16ps" in shown.stdout
    tuned = command("tune", path, "--precision", "bf16", "--trials", 2, "--db", tmp_path / "t.db")
    assert "times the speed of f32, with a relative error of" in tuned.stderr
    with pytest.raises(tunesmith.RefusedError, match="rules out a precision"):
        tunesmith.InferenceSession(path, precision="bf16", exact=True)


@pytest.mark.parametrize(
    ("a", "w", "data", "weights"),
    [
        ("u8", "i8", extremes(np.uint8, 5, 33), extremes(np.int8, 33, 7)),
        ("i16", "i4", extremes(np.int16, 5, 33), RANDOM.integers(-8, 8, (33, 7), np.int8)),
        (
            "u4",
            "u4",
            RANDOM.integers(16, size=(5, 16), dtype=np.uint8),
            np.full((16, 8), 15, np.uint8),
        ),
        (
            "f16",
            "bf16",
            np.arange(12, dtype=np.float16).reshape(3, 4),
            np.full((4, 2), 1.5, np.float32),
        ),
    ],
)
def test_a_formula_takes_narrow_arrays(tmp_path, a, w, data, weights):
    source, wanted = PRODUCT.format(a, w), (data.astype(np.float64) @ weights).tolist()
    assert tunesmith.compile(source)(A=data, W=weights).tolist() == wanted
    (tmp_path / "f.te").write_text(source)
    np.savez(tmp_path / "in.npz", A=data, W=weights)
    command(
        "run", tmp_path / "f.te", "--inputs", tmp_path / "in.npz", "--outputs", tmp_path / "y.npy"
    )
    assert np.load(tmp_path / "y.npy").tolist() == wanted


@pytest.mark.parametrize(
    ("cast", "dtype", "wanted"),
    [
        ("u8", np.uint8, [1, 254, 44]),
        ("i16", np.int16, [1, -2, 300]),
        ("i4", np.int8, [1, -2, -4]),
        ("f16", np.float16, [1, -2, 300]),
        ("bf16", np.float32, [1, -2, 300]),
    ],
)
def test_a_formula_returns_narrow_arrays(cast, dtype, wanted):
    formula = tunesmith.compile(f"def f(X: i32[3]) -> Y {{ Y[i] = {cast}(X[i]) }}")
    y = formula(X=np.array([1, -2, 300], np.int32))
    assert y.tolist() == wanted
    assert y.dtype == dtype or y.dtype.name in ("bfloat16", "int4")


def test_a_value_that_a_narrow_argument_cannot_hold_is_refused(tmp_path):
    source, w = PRODUCT.format("u8", "i4"), np.full((2, 2), 8, np.int8)
    with pytest.raises(tunesmith.RefusedError, match="i4 holds only values from -8 to 7"):
        tunesmith.compile(source)(A=np.ones((2, 2), np.uint8), W=w)
    with pytest.raises(tunesmith.RefusedError, match="expected uint8, got int64"):
        tunesmith.compile(source)(A=np.ones((2, 2), np.int64), W=w // 2)
    (tmp_path / "f.te").write_text(source)
    np.savez(tmp_path / "in.npz", A=np.ones((2, 2), np.uint8), W=w)
    assert (
        "i4 cannot hold 8"
        in command("run", tmp_path / "f.te", "--inputs", tmp_path / "in.npz").stderr
    )


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize(
    ("activations", "weights", "a", "w"),
    [("i8", "u4", -128, 15), ("i8", "u4", 127, 15), ("u8", "i4", 255, -8), ("u8", "i4", 255, 7)],
)
def test_sums_of_4_bit_products_are_exact_at_their_extremes(activations, weights, a, w, rows):
    types = (np.int8, np.uint8) if activations == "i8" else (np.uint8, np.int8)
    operator = tunesmith.compile(PRODUCT.format(activations, weights))
    result = operator(A=np.full((rows, 512), a, types[0]), W=np.full((512, 32), w, types[1]))
    np.testing.assert_array_equal(result, np.full((rows, 32), 512 * a * w))
