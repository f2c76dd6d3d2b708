"""How soon Tunesmith reaches the speed of the best that TVM's MetaSchedule finds in 256 trials."""

import json
import shutil
import sys
import time
from dataclasses import replace
from statistics import median

import numpy as np
import onnx

from ..arrays import Arrays
from ..contestants import Workload, execute
from ..formulas import matmul
from ..method import Spread, alternate, check, speedup
from ..models import from_zoo
from ..page import Row, announced, table
from ..rivals import ONNX_RUNTIME, Peer, metaschedule
from ..settings import Settings
from ..tunesmith import tune, untuned

PRODUCT = "1024x1024x1024"
CASES = ["c2", "c6", "c7", PRODUCT]
TRIALS = 256
# These budgets are tried in order, after a first attempt with no tuning.
BUDGETS = ["0.5s", "1s", "2s", "4s", "8s"]
HEADER = [
    "operator",
    "TVM ms",
    "its best after, s",
    "its whole run, s",
    "flags",
    "our budget",
    "our s",
    "× TVM",
    "× sooner",
]


def measure(settings: Settings) -> str:
    rows: list[Row] = []
    threads, peer = max(settings.threads), metaschedule()
    for name in settings.chosen(CASES):
        workload, reference = prepare(name, threads, settings)
        print(f"MetaSchedule tunes {name}", file=sys.stderr)
        shutil.rmtree(workload.source.with_suffix(".tvm"), ignore_errors=True)
        command = ["-m", "harness.peers.metaschedule", workload.source, workload.inputs]
        printed = execute(peer.python, *command, threads, TRIALS, TVM_NUM_THREADS=str(threads))
        report = json.loads(printed.splitlines()[-1])
        check(peer, workload, reference, settings.scratch)
        for flags in [(), ("--exact",)]:
            peer_ms, budget, seconds, ratio = catch_up(workload, reference, peer, flags, settings)
            sooner = "not reached" if ratio.median < 1 else f"{report['best_after'] / seconds:.0f}"
            theirs = [f"{peer_ms:.3f}", f"{report['best_after']:.0f}", f"{report['seconds']:.0f}"]
            ours = [f"`{flags[0]}`" if flags else "", budget, f"{seconds:.2f}", f"{ratio:.2f}"]
            rows.append(announced([name, *theirs, *ours, sooner]))
    return f"{threads} threads.\n\n{table(HEADER, rows)}"


def prepare(name: str, threads: int, settings: Settings) -> tuple[Workload, Arrays]:
    if name == PRODUCT:
        formula = matmul(name, settings.scratch)
        inputs, reference = formula.save(settings.scratch)
        return Workload(formula.source, inputs, threads), reference
    workload = Workload(*from_zoo(name, settings.scratch), threads)
    graph = onnx.load(workload.source).graph
    attributes = {attribute.name: attribute.ints for attribute in graph.node[0].attribute}
    window = {"stride": attributes["strides"][0], "padding": attributes["pads"][0]}
    workload.source.with_suffix(".json").write_text(json.dumps(window))
    np.save(workload.source.with_suffix(".npy"), onnx.numpy_helper.to_array(graph.initializer[0]))
    return workload, ONNX_RUNTIME.outputs(workload, settings.scratch)


def catch_up(
    workload: Workload, reference: Arrays, peer: Peer, flags: tuple[str, ...], settings: Settings
) -> tuple[float, str, float, Spread]:
    """The peer's time, and our first budget that matches it, with its seconds and the speed-up."""
    for budget in ["none", *BUDGETS]:
        start = time.monotonic()
        ours = replace(untuned(settings.scratch), options=flags)
        if budget != "none":
            ours = tune(workload, budget, settings.scratch, *flags).winner
        # Our time includes this first run, which also checks the outputs.
        check(ours, workload, reference, settings.scratch)
        seconds = time.monotonic() - start
        times = alternate([(ours, workload), (peer, workload)], settings.rounds)
        if speedup(*times).median >= 1:
            break
    return median(times[1]), budget, seconds, speedup(*times)
