"""How time and memory grow with ten times as many nodes, inputs of one node, or records."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .. import wide_nodes
from ..contestants import execute
from ..method import footprint, rotate, speedup
from ..page import Row, announced, table
from ..settings import Settings
from ..tunesmith import binary

NODES, PIECES, RECORDS, FACTOR = 2_000, 500, 20_000, 10
TRIALS_PER_TASK = 50
CHANNELS = 16
HEADER = ["case", "size", "s", "MB", f"at {FACTOR} times that, s", "MB", "× time", "× memory"]
WIDE_HEADER = [
    "node",
    "load ms",
    "call µs",
    f"at {FACTOR} times that, load ms",
    "call µs",
    "× load",
    "× call",
]

Command = list[object]


def network(kind: str, count: int, scratch: Path) -> Command:
    """Writes a graph of four-node blocks, chained or side by side. Returns its `run` command."""
    random, nodes, weights, ends = np.random.default_rng(0), [], [], ["x"]
    for at in range(count // 4):
        x, w = ends[-1] if kind == "deep" else "x", f"w{at}"
        values = random.standard_normal((CHANNELS, CHANNELS, 1, 1), np.float32) / CHANNELS
        weights.append(numpy_helper.from_array(values, w))
        nodes += [
            helper.make_node("Conv", [x, w], [f"a{at}"]),
            helper.make_node("Relu", [f"a{at}"], [f"b{at}"]),
            helper.make_node("Add", [f"b{at}", x], [f"c{at}"]),
            helper.make_node("Tanh", [f"c{at}"], [f"y{at}"]),
        ]
        ends.append(f"y{at}")
    inputs, outputs = (
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, CHANNELS, 8, 8])
            for name in side
        ]
        for side in (["x"], ends[-1:] if kind == "deep" else ends[1:])
    )
    graph = helper.make_graph(nodes, kind, inputs, outputs, weights)
    path = scratch / f"{kind}-{count}.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), path)
    return ["run", path, "--db", scratch / "missing.db"]


def records(count: int, scratch: Path) -> Path:
    """Writes copies of a real tuning's records, edited to look like other sizes of its operator."""
    seed, path = scratch / "seed.jsonl", scratch / f"records-{count}.jsonl"
    if not seed.exists():
        database = ("--db", scratch / "seed.db")
        execute(binary(), "tune", "zoo:c8", "--trials", TRIALS_PER_TASK, *database)
        execute(binary(), "db", "export", seed, *database)
    real = [json.loads(line) for line in seed.read_text().splitlines()]
    with path.open("w") as file:
        for copy in range(count // len(real)):
            for record in real:
                expression = record["expression"].replace("28, 28]", f"28, {29 + copy}]")
                other = record | {"task": f"{copy:032x}", "expression": expression}
                print(json.dumps(other), file=file)
    return path


def importing(count: int, scratch: Path) -> Command:
    for leftover in scratch.glob("imported.db*"):
        leftover.unlink()
    return ["db", "import", records(count, scratch), "--db", scratch / "imported.db"]


def with_records(count: int, scratch: Path, *command: object) -> Command:
    database = scratch / f"records-{count}.db"
    if not database.exists():
        execute(binary(), "db", "import", records(count, scratch), "--db", database)
    return [*command, "--db", database]


SUBJECTS: dict[str, tuple[int, Callable[[int, Path], Command]]] = {
    "deep graph": (NODES, lambda *arguments: network("deep", *arguments)),
    "wide graph": (NODES, lambda *arguments: network("wide", *arguments)),
    "db import": (RECORDS, importing),
    "db export": (
        RECORDS,
        lambda n, scratch: with_records(n, scratch, "db", "export", scratch / "out.jsonl"),
    ),
    "db list": (RECORDS, lambda *arguments: with_records(*arguments, "db", "list")),
    "run with records": (RECORDS, lambda *arguments: with_records(*arguments, "run", "zoo:c11")),
}
CASES = [*SUBJECTS, *wide_nodes.MODELS]


def cost(prepare: Callable[[int, Path], Command], count: int, scratch: Path) -> list[float]:
    return footprint(binary(), *prepare(count, scratch))


def load_and_call(model: Path) -> list[float]:
    """The time to load a model in milliseconds, and the time of one call in microseconds."""
    flags = ("--threads", 1, "--db", model.parent / "missing.db", "--json")
    report = json.loads(execute(binary(), "bench", model, *flags))
    return [report["load_ms"], 1e3 * report["median_ms"]]


def wide_row(name: str, settings: Settings) -> Row:
    turns = []
    for count in (PIECES, FACTOR * PIECES):
        path = settings.scratch / f"wide-node-{count}.onnx"
        onnx.save(wide_nodes.MODELS[name](count), path)
        turns.append(partial(load_and_call, path))
    small, large = (np.transpose(runs).tolist() for runs in rotate(turns, settings.rounds))
    ratios = [f"{speedup(*pair):.1f}" for pair in zip(small, large, strict=True)]
    return announced([name, *(f"{median(times):.0f}" for times in small + large), *ratios])


def measure(settings: Settings) -> str:
    rows: list[Row] = []
    for name in settings.chosen(SUBJECTS):
        size, prepare = SUBJECTS[name]
        turns = [partial(cost, prepare, count, settings.scratch) for count in (size, FACTOR * size)]
        small, large = (np.transpose(runs).tolist() for runs in rotate(turns, settings.rounds))
        cells = [
            text
            for seconds, memory in (small, large)
            for text in (f"{median(seconds):.2f}", f"{median(memory) / 1e6:.0f}")
        ]
        ratios = [f"{speedup(*pair):.1f}" for pair in zip(small, large, strict=True)]
        rows.append(announced([name, f"{size:,}", *cells, *ratios]))
    wide = [wide_row(name, settings) for name in settings.chosen(wide_nodes.MODELS)]
    return (
        f"Each run is of the whole command.\n\n{table(HEADER, rows)}\n\n"
        f"One node with {PIECES} inputs or outputs, on one thread:\n\n{table(WIDE_HEADER, wide)}"
    )
