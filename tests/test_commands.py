"""Every command, on a loop that never ends and on an input with no elements."""

import ctypes
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import Tunesmith

HEAD = '<ir_version: 10, opset_import: ["" : 20]>'

# This loop ends only if the input has a large element, which no random input has.
LOOP = """
forever (float[4] x) => (float[4] y) <bool yes = {1}, float large = {2.0}> {
    last = Loop ("", yes, x) <body = step (int64 n, bool was, float[4] a) => (bool is, float[4] b) {
        b = Abs(a)
        most = ReduceMax <keepdims = 0> (b)
        is = Less(most, large)
    }>
    y = Neg(last)
}"""

# The same loop runs between plans if its body has a routine.
HOST_LOOP = LOOP.replace("b = Abs(a)", "c = Abs(a)\n b, at = TopK(c, four)").replace(
    "<bool yes", "<int64[1] four = {4}, bool yes"
)

CACHE = """
step (float[1, past, 4] cache, float[1, 1, 4] token) => (float[1, ?, 4] all, float[1, 1, 4] y)
<int64[1] axes = {1}> {
    all = Concat <axis = 1> (cache, token)
    y = ReduceMax <keepdims = 1> (all, axes)
}"""

RELU = "map (float[rows, 4] x) => (float[rows, 4] y) { y = Relu(x) }"


def saved(text: str, folder: Path) -> Path:
    onnx.save(onnx.parser.parse_model(HEAD + text), folder / "model.onnx")
    return folder / "model.onnx"


def test_an_endless_loop_is_tuned_as_far_as_it_goes(tunesmith: Tunesmith, tmp_path: Path) -> None:
    result = tunesmith.call("tune", saved(HOST_LOOP, tmp_path), "--budget", "8s", "--trials", 2)
    assert "on random inputs, a Loop or Scan had not ended" in result.stderr
    assert "2 trials" in result.stdout


def test_an_endless_loop_in_one_plan_is_tuned_whole(tunesmith: Tunesmith, tmp_path: Path) -> None:
    result = tunesmith.call("tune", saved(LOOP, tmp_path), "--budget", "8s", "--trials", 2)
    assert "had not ended" not in result.stderr
    assert "2 trials" in result.stdout


def test_an_endless_loop_is_shown_as_far_as_it_goes(tunesmith: Tunesmith, tmp_path: Path) -> None:
    show = ("show", saved(HOST_LOOP, tmp_path), "--stage", "expr")
    endless = tunesmith.call(*show)
    assert "had not ended" in endless.stderr
    np.save(tmp_path / "large.npy", np.full(4, 3, np.float32))
    ending = tunesmith.call(*show, "--inputs", "large.npy")
    assert ending.stderr == ""
    assert "abs(" in endless.stdout
    assert ending.stdout.count("def ") == endless.stdout.count("def ") + 1


@pytest.mark.parametrize(
    ("text", "size", "shapes"),
    [
        (CACHE, ("--dim", "past=0"), [[1, 1, 4], [1, 1, 4]]),
        (CACHE, ("--shape", "cache=1x0x4"), [[1, 1, 4], [1, 1, 4]]),
        (RELU, ("--dim", "rows=0"), [[0, 4]]),
    ],
    ids=["dim", "shape", "nothing to compute"],
)
def test_a_size_of_zero(
    tunesmith: Tunesmith, tmp_path: Path, text: str, size: tuple[str, str], shapes: list[list[int]]
) -> None:
    source = (saved(text, tmp_path), *size)
    outputs = tunesmith.report("run", *source, "--outputs", "out.npz")["outputs"]
    assert [output["shape"] for output in outputs] == shapes
    assert sorted(list(array.shape) for array in np.load(tmp_path / "out.npz").values()) == shapes
    assert tunesmith.report("bench", *source, "--runs", 1, "--profile")["runs"] == 1
    assert tunesmith.report("tune", *source, "--trials", 1)["trials"] == (text == CACHE)
    assert ("def " in tunesmith.report("show", *source, "--stage", "expr")["text"]) == (
        text == CACHE
    )
    assert "model.h" in tunesmith.report("export", *source, "--out", "library")["files"][0]
    tunesmith.call("report", *source, "--out", "page.html")
    assert "NaN" not in (tmp_path / "page.html").read_text()


def test_an_exported_library_keeps_the_place_of_an_empty_output(
    tunesmith: Tunesmith, tmp_path: Path
) -> None:
    text = """two (float[past] a, float[2] b) => (float[past] x, float[2] y, float[2] b) {
        x = Relu(a)
        y = Neg(b)
    }"""
    tunesmith.call("export", saved(text, tmp_path), "--dim", "past=0", "--out", "library")
    library = ctypes.CDLL(tmp_path / "library" / "libmodel.so")
    library.model_create.restype = ctypes.c_void_p
    session = ctypes.c_void_p(library.model_create(1))
    arrays = np.array([[1, 2], [0, 0], [0, 0]], np.float32)
    b, y, again = (array.ctypes.data for array in arrays)
    inputs, outputs = (ctypes.c_void_p * 2)(None, b), (ctypes.c_void_p * 3)(None, y, again)
    assert library.model_run(session, inputs, outputs) == 0
    library.model_destroy(session)
    assert arrays.tolist() == [[1, 2], [-1, -2], [1, 2]]


def test_random_inputs_are_blamed_where_they_may_be_at_fault(
    tunesmith: Tunesmith, tmp_path: Path
) -> None:
    text = "fold (float[35] x, int64[2] shape) => (float[?, ?] y) { y = Reshape(x, shape) }"
    assert "random inputs" in tunesmith.refusal("show", saved(text, tmp_path), "--stage", "graph")


def test_a_range_may_start_at_zero(tunesmith: Tunesmith, tmp_path: Path) -> None:
    model = saved(CACHE, tmp_path)
    layers = tunesmith.report("tune", model, "--dim", "past=0..2", "--trials", 6)["layers"]
    assert {layer["name"].split()[-1] for layer in layers} == {"past=0", "past=1", "past=2"}
    assert tunesmith.report("db", "export", "w.jsonl", "--model", model, "--dim", "past=0")[
        "records"
    ]
