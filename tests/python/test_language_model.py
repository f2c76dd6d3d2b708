"""A small language model, in a folder like those that onnxruntime-genai's builder writes."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import tokenizers
from beside import Draw, assert_same, onnx_runtime
from onnx import TensorProto, helper, numpy_helper

import tunesmith as package

WORDS, WIDTH, HEAD = 512, 128, 32
PASTS = ["past_key_values.0.key", "past_key_values.0.value"]
PRESENTS = ["present.0.key", "present.0.value"]


def language_model():
    draw, weights, nodes = Draw(0), {"one": np.int64([1]), "axis": np.int64(1)}, []
    weights |= {name: draw.floats(400, HEAD // 2) for name in ("cos", "sin")}
    weights["table"] = draw.floats(WORDS, WIDTH)

    def add(operator, inputs, outputs, **attributes):
        nodes.append(helper.make_node(operator, inputs, outputs, **attributes))

    def product(x, y, columns):
        weights[f"{y}.w"] = draw.bytes(np.uint8, columns, WIDTH // 32, 16)
        weights[f"{y}.s"] = draw.integers(-9, 9, columns, WIDTH // 32, dtype=np.float32) / 512
        sizes = {"K": WIDTH, "N": columns, "bits": 4, "block_size": 32}
        add("MatMulNBits", [x, f"{y}.w", f"{y}.s"], [y], domain="com.microsoft", **sizes)

    add("ReduceSum", ["attention_mask", "one"], ["count"], keepdims=0)
    add("Sub", ["count", "one"], ["wide_last"])
    add("Shape", ["attention_mask"], ["shape"])
    add("Gather", ["shape", "axis"], ["wide_total"])
    for name in ("last", "total"):
        add("Cast", [f"wide_{name}"], [name], to=TensorProto.INT32)
    add("Gather", ["table", "input_ids"], ["x"])
    product("x", "qkv", 2 * WIDTH)
    inputs = ["qkv", "", "", *PASTS, "last", "total", "cos", "sin"]
    heads = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    add("GroupQueryAttention", inputs, ["mixed", *PRESENTS], domain="com.microsoft", **heads)
    add("Add", ["x", "mixed"], ["y"])
    product("y", "logits", WORDS)

    declared, cache = helper.make_tensor_value_info, ["batch", 2, "past", "head"]
    graph = helper.make_graph(
        nodes,
        "decoder",
        [
            declared("input_ids", TensorProto.INT64, ["batch", "length"]),
            declared("attention_mask", TensorProto.INT64, ["batch", "total"]),
            *(declared(name, TensorProto.FLOAT, cache) for name in PASTS),
        ],
        [declared(name, TensorProto.FLOAT, None) for name in ["logits", *PRESENTS]],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


@pytest.fixture
def model(tmp_path):
    onnx.save(language_model(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def generate(session, tokens, steps, mask=None):
    """The logits of each call. Tokens are appended to the list."""
    cache, seen, scores = [np.zeros((1, 2, 0, HEAD), np.float32)] * 2, 0, []
    for _ in range(steps):
        feeds = {"input_ids": np.int64([tokens[seen:]]), **dict(zip(PASTS, cache, strict=True))}
        feeds["attention_mask"] = np.int64([mask or [1] * len(tokens)])
        logits, *cache = session.run(None, feeds)
        scores.append(logits)
        seen = len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return scores


def test_both_plans_are_ready_when_the_session_opens(model):
    session, oracle = package.InferenceSession(model), onnx_runtime(language_model())
    assert session._runner.native.plans_compiled() == 2
    assert_same(*(generate(who, [5, 3, 8], 8) for who in (session, oracle)))
    assert session._runner.native.plans_compiled() == 2
    # Padding needs another plan, and so the weights that have left memory.
    padded = (generate(who, [5, 3, 8], 1, [1, 1, 0])[0][:, :2] for who in (session, oracle))
    np.testing.assert_allclose(*padded, atol=1e-4)


def test_the_example_continues_a_text(model):
    words = tokenizers.models.WordLevel({f"w{at}": at for at in range(WORDS)}, "w0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(model.with_name("tokenizer.json")))
    config = {"model": {"eos_token_id": [-1], "decoder": {"head_size": HEAD}}}
    model.with_name("genai_config.json").write_text(json.dumps(config))
    example = Path(__file__).parents[2] / "examples" / "generate.py"
    command = [sys.executable, example, model.parent, "w5 w3 w8", "--tokens", "9"]
    generate(onnx_runtime(language_model()), tokens := [5, 3, 8], 9)
    assert subprocess.check_output(command, text=True).split() == [f"w{at}" for at in tokens]


def test_bench_times_the_prompt_and_the_steps(tunesmith, model):
    report = tunesmith.report("bench", model, "--runs", 1, "--profile")
    for phase, tokens in (("prompt", 200), ("steps", 64)):
        figures = report[phase]
        assert figures["tokens"] == tokens
        assert figures["tokens_per_s"] == pytest.approx(1e3 * tokens / figures["median_ms"])
        rows = 1 if phase == "steps" else tokens
        assert [1, rows, WORDS] in [node["shape"] for node in figures["profile"]]
    text = tunesmith.call("bench", model, "--runs", 1, "--dim", "length=7", "--dim", "batch=3")
    assert "(21 tokens" in text.stdout
    assert "(192 tokens" in text.stdout


def test_tune_covers_the_prompt_and_a_step(tunesmith, model):
    report = tunesmith.report("tune", model, "--trials", 16, "--dim", "length=12")
    assert [size["dims"] for size in report["sizes"]] == [
        {"new": 1, "past": 44},
        {"new": 12, "past": 0},
    ]
    assert all(size["trials"] for size in report["sizes"])
    sessions = package.InferenceSession(model), onnx_runtime(language_model())
    assert_same(*(generate(who, [5, 3, 8], 4) for who in sessions))
