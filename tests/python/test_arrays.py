"""Arrays of any strides and types, and what is copied."""

import ml_dtypes
import numpy as np
import pytest
from samples import WEIGHT, dense, finish, parse, start

import tunesmith

X = np.arange(8, dtype=np.float32).reshape(2, 4)


def misaligned(array):
    result = np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
    assert not result.flags.aligned
    return result


LAYOUTS = {
    "fortran": np.asfortranarray(X),
    "reversed": X[::-1, ::-1],
    "stepped": np.tile(X, (2, 2))[::2, ::2],
    "broadcast": np.broadcast_to(X[1], (2, 4)),
    "big-endian": X.astype(">f4"),
    "misaligned": misaligned(X),
    "read-only": np.frombuffer(X.tobytes(), np.float32).reshape(2, 4),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_takes_any_layout(layout):
    x = LAYOUTS[layout]
    (product,) = tunesmith.InferenceSession(dense()).run(["product"], {"x": x})
    np.testing.assert_array_equal(product, x @ WEIGHT)


def identity(name, shape="[n]"):
    model = parse(f"f ({name}{shape} x) => ({name}{shape} y) {{ y = Identity(x) }}")
    session = tunesmith.InferenceSession(model)
    return lambda x: session.run(None, {"x": x})[0]


@pytest.mark.parametrize(
    "name",
    [
        *("float16", "bfloat16", "double", "bool"),
        *("int4", "uint4", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"),
    ],
)
def test_demands_and_gives_the_declared_type(name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    values = [0, 1, 7]
    if "int" in name:
        values += [ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max]
    x, run = np.array(values).astype(dtype), identity(name)
    np.testing.assert_array_equal(run(x), x, strict=True)
    with pytest.raises(tunesmith.RefusedError, match=rf"expected {dtype}\[n\], got float32\[4\]"):
        run(X[0])


def test_scalars_and_empty_arrays():
    for value in (np.float32(2.5), np.array(2.5, np.float32), 2.5):
        np.testing.assert_array_equal(identity("float", "")(value), np.float32(2.5), strict=True)
    assert identity("bool", "")(np.True_).shape == ()
    for name in ("int64", "bool"):
        assert identity(name)(np.zeros(0, name)).shape == (0,)


def test_lists_are_converted_unless_that_loses_something():
    run = identity("uint8")
    assert run([1, 255]).tolist() == [1, 255]
    for values in ([1.5], [256], [-1], ["1"]):
        with pytest.raises(tunesmith.RefusedError, match="`x`: expected uint8"):
            run(values)


def test_any_byte_but_zero_is_true():
    y = identity("bool")(np.array([0, 1, 2], np.uint8).view(bool))
    assert y.view(np.uint8).tolist() == [0, 1, 1]


def test_copies_neither_inputs_nor_outputs(tmp_path):
    (tmp_path / "relu.onnx").write_bytes(parse("f (float[n] x) => (float[n] y) { y = Relu(x) }"))
    script = """
        import re, numpy as np, tunesmith
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        session = tunesmith.InferenceSession("relu.onnx")
        x = np.ones(1 + (1 << 25), np.float32)[1:]
        before = peak()
        session.run(None, {"x": x})
        print((peak() - before) / x.nbytes)
    """
    # Memory grows by the output alone.
    assert 0.9 < float(finish(start(script, tmp_path))[0]) < 1.4
