"""Models with open shapes on GPUs, and arrays that stay on a CUDA device."""

import ctypes
import os

import numpy as np
import onnxruntime
import pytest
from onnx import numpy_helper, parser

import tunesmith

GPUS = pytest.mark.parametrize("target", ["opencl", "cuda"], indirect=True)
CUDA = pytest.mark.parametrize("target", ["cuda"], indirect=True)
WIDTH = 24
RANDOM = np.random.default_rng(0)
SCALE = "def f(X: f32[N, 4], W: const f32[4]) -> Y { Y[i, j] = X[i, j] * W[j] + X[N - 1 - i, j] }"


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def encoder():
    model = parser.parse_model(f"""<ir_version: 10, opset_import: ["": 20]>
    g (int64[B, T] tokens, float[B, 1, T] mask) => (float[B, T, {WIDTH}] y) {{
        x = Gather(table, tokens)
        q = MatMul(x, w)
        k = Transpose<perm = [0, 2, 1]>(x)
        s = MatMul(q, k)
        m = Add(s, mask)
        p = Softmax(m)
        o = MatMul(p, x)
        y = LayerNormalization(o, scale)
    }}""")
    weights = {
        "table": normal(50, WIDTH),
        "w": normal(WIDTH, WIDTH) / WIDTH,
        "scale": normal(WIDTH),
    }
    model.graph.initializer.extend(
        numpy_helper.from_array(it, name) for name, it in weights.items()
    )
    return model.SerializeToString()


def feeds(batch, length):
    return {"tokens": RANDOM.integers(50, size=(batch, length)), "mask": normal(batch, 1, length)}


def assert_close(ours, theirs, tolerance=2e-4):
    np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=tolerance)


def on_gpu(array):
    return tunesmith.OrtValue.ortvalue_from_numpy(array, "cuda", 0)


def copied_bytes():
    """The bytes that the stand-in has copied so far. A real driver does not tell."""
    if "STAND_IN" not in os.environ:
        return 0
    count = ctypes.CDLL("libcuda.so").stand_in_copied_bytes
    count.restype = ctypes.c_size_t
    return count()


@GPUS
def test_one_plan_serves_every_length_and_batch(target):
    model = encoder()
    ours = tunesmith.InferenceSession(model, target=target)
    theirs = onnxruntime.InferenceSession(model)
    for batch, length in [(1, 128), (1, 1), (3, 7), (2, 33), (1, 300), (1, 700)]:
        given = feeds(batch, length)
        assert_close(ours.run(None, given)[0], theirs.run(None, given)[0])
    assert ours._runner.native.plans_compiled() == 1


@GPUS
@pytest.mark.skipif(not os.environ.get("TEST_ALL"), reason="slow: set TEST_ALL=1")
def test_minilm_with_open_shapes(target):
    from huggingface_hub import hf_hub_download

    try:
        model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    ours = tunesmith.InferenceSession(model, target=target)
    theirs = onnxruntime.InferenceSession(model)
    for shape in [(1, 1), (3, 7), (2, 77)]:
        given = {name.name: np.ones(shape, np.int64) for name in theirs.get_inputs()}
        given["input_ids"] = RANDOM.integers(30_000, size=shape)
        given["attention_mask"][-1, shape[1] // 2 + 1 :] = 0
        assert_close(ours.run(None, given)[0], theirs.run(None, given)[0])
    assert ours._runner.native.plans_compiled() == 1


@GPUS
def test_a_row_that_outgrows_shared_memory_gets_a_plan_of_its_own(target):
    softmax = """def f(X: f32[B, N]) -> Y {
        E[b, i] = exp(X[b, i] - max[j](X[b, j]))
        Y[b, i] = E[b, i] / sum[j](E[b, j])
    }"""
    session = tunesmith.compile(softmax, target=target)
    for length in [40, 30_000]:
        x = normal(2, length)
        assert_close(session(X=x) * length, np.exp(x) / np.exp(x).mean(1, keepdims=True))


@CUDA
@pytest.mark.parametrize(("precision", "least", "most"), [("f32", 0, 1e-6), ("tf32", 1e-5, 1e-3)])
def test_tf32_rounds_only_where_it_is_asked_for(target, precision, least, most):
    product = "def f(A: f32[64, 256], B: f32[256, 64]) -> Y { Y[i, j] = sum[k](A[i, k] * B[k, j]) }"
    a, b = normal(64, 256), normal(256, 64)
    ours, exact = (
        tunesmith.compile(product, target=target, precision=precision)(A=a, B=b),
        a.astype(float) @ b,
    )
    assert least <= np.linalg.norm(ours - exact) / np.linalg.norm(exact) < most


@CUDA
def test_bound_arrays_are_used_where_they_are(target):
    model = encoder()
    session = tunesmith.InferenceSession(model, target=target)
    for length in [40, 9]:
        given, binding = feeds(2, length), session.io_binding()
        values = {name: on_gpu(array) for name, array in given.items()}
        result = tunesmith.OrtValue.ortvalue_from_shape_and_type(
            [2, length, WIDTH], np.float32, "cuda"
        )
        binding.bind_input("mask", "cuda", 0, np.float32, [2, 1, length], values["mask"].data_ptr())
        binding.bind_ortvalue_input("tokens", values["tokens"])
        binding.bind_ortvalue_output("y", result)
        session.run_with_iobinding(binding)
        given["mask"] = normal(2, 1, length)
        values["mask"].update_inplace(given["mask"])
        before = copied_bytes()
        session.run_with_iobinding(binding)
        # The host reads the tokens, since they might decide a shape, and the lookup's flag.
        assert copied_bytes() - before <= given["tokens"].nbytes + 4
        assert_close(result.numpy(), onnxruntime.InferenceSession(model).run(None, given)[0])

    binding.bind_output("y", "cuda")
    binding.bind_cpu_input("tokens", given["tokens"])
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].device_name() == "cuda"
    assert_close(binding.copy_outputs_to_cpu()[0], result.numpy())
    on_cpu = tunesmith.InferenceSession(model).run_with_ort_values(None, values)
    assert_close(on_cpu[0].numpy(), result.numpy())

    binding.bind_ortvalue_output("y", on_gpu(normal(3)))
    with pytest.raises(tunesmith.RefusedError, match=r"would have to be float32\[2, 9, 24\]"):
        session.run_with_iobinding(binding)
    binding.bind_output("y")
    binding.bind_input("mask", "cuda", 0, np.float32, [2, 1, 9], given["mask"].ctypes.data)
    with pytest.raises(tunesmith.Error, match="is not in the memory of GPU 0"):
        session.run_with_iobinding(binding)


@CUDA
def test_a_formula_takes_and_gives_device_arrays_by_dlpack(target):
    scale, x, w = tunesmith.compile(SCALE, target=target), normal(1000, 4), normal(4)
    first = scale(X=on_gpu(x), W=w)
    before = copied_bytes()
    second = scale(X=tunesmith.OrtValue.from_dlpack(first), W=w)
    assert copied_bytes() == before
    once = x * w + x[::-1]
    assert_close(first.numpy(), once)
    assert_close(second.numpy(), once * w + once[::-1])
    # An output that is also an input must not be written while it is read.
    assert scale(X=first, W=on_gpu(w), out=first) is first
    assert_close(first.numpy(), second.numpy())


@CUDA
def test_a_misaligned_device_array_is_right_too(target):
    session, given = tunesmith.InferenceSession(encoder(), target=target), feeds(1, 8)
    padded = on_gpu(np.append(np.float32(0), given["mask"]))
    binding = session.io_binding()
    binding.bind_input("mask", "cuda", 0, np.float32, [1, 1, 8], padded.data_ptr() + 4)
    binding.bind_cpu_input("tokens", given["tokens"])
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu()[0], session.run(None, given)[0])
