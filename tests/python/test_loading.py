"""Weights are read once, and compiled kernels are kept for later sessions."""

import os
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import tunesmith

ROWS, WIDTH = 300, 96


def lookup_and_product(seed, length=4):
    """The model, and the function that it stands for. Both of its weights are large."""
    random = np.random.default_rng(seed)
    table, matrix = (random.normal(size=(n, WIDTH)).astype("f") for n in (ROWS, WIDTH))
    graph = helper.make_graph(
        [
            helper.make_node("Gather", ["table", "ids"], ["rows"]),
            helper.make_node("MatMul", ["rows", "matrix"], ["y"]),
        ],
        "g",
        [helper.make_tensor_value_info("ids", TensorProto.INT64, [length])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [length, WIDTH])],
        [numpy_helper.from_array(table, "table"), numpy_helper.from_array(matrix, "matrix")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    return model, lambda ids: table[ids] @ matrix


def assert_computes(session, function, ids=(5, 0, ROWS - 1, 7)):
    ids = np.array(ids)
    np.testing.assert_allclose(session.run(None, {"ids": ids})[0], function(ids), atol=1e-4)


def entries():
    with os.scandir(os.environ["TUNESMITH_CACHE"]) as files:
        return {file.path: file.stat() for file in files}


def test_models_that_share_kernels_keep_their_own_weights():
    counts = []
    for seed in range(2):
        model, function = lookup_and_product(seed)
        assert_computes(tunesmith.InferenceSession(model.SerializeToString()), function)
        counts.append(len(entries()))
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize("is_external", [False, True])
def test_a_session_outlives_changes_to_its_files(tmp_path, is_external):
    model, function = lookup_and_product(0, "length")
    folder = tmp_path / "model"
    folder.mkdir()
    onnx.save(model, folder / "m.onnx", save_as_external_data=is_external)
    session = tunesmith.InferenceSession(folder / "m.onnx")
    for file in folder.iterdir():
        file.write_bytes(b"")
    assert_computes(session, function, [1, 2, 3])


def test_a_missing_file_matters_only_if_its_weight_is_needed(tmp_path):
    model, function = lookup_and_product(0)
    unused = model.graph.initializer.add(name="unused", data_type=TensorProto.FLOAT, dims=[9000])
    unused.data_location = TensorProto.EXTERNAL
    unused.external_data.add(key="location", value="absent.bin")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    assert_computes(tunesmith.InferenceSession(tmp_path / "m.onnx"), function)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")
def test_another_users_entries_are_replaced_and_not_run():
    model, function = lookup_and_product(0)
    tunesmith.InferenceSession(model.SerializeToString())
    for path in entries():
        os.chown(path, 4321, 4321)
    assert_computes(tunesmith.InferenceSession(model.SerializeToString()), function)
    assert {facts.st_uid for facts in entries().values()} == {0}


def test_a_forked_child_keeps_the_folder_within_its_limit():
    model, _ = lookup_and_product(0)
    tunesmith.InferenceSession(model.SerializeToString())
    stale = Path(os.environ["TUNESMITH_CACHE"], "stale.kernels")
    with stale.open("wb") as file:
        file.truncate(1 << 30)
    other = lookup_and_product(0, length=5)[0].SerializeToString()
    child = get_context("fork").Process(target=tunesmith.InferenceSession, args=[other])
    child.start()
    child.join()
    assert (child.exitcode, stale.exists()) == (0, False)
