"""TVM's MetaSchedule on one convolution or product. Run as a module, it tunes.

Its files lie beside the source: `NAME.tvm` is its database, and `NAME.json` has a convolution's
stride and padding. A convolution gets TVM's best layout, channels last, with weights that it may
repack. Neither conversion is timed.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import te, topi
from tvm.s_tir import meta_schedule
from tvm.s_tir.transform import RemoveWeightLayoutRewriteBlock

from ..arrays import Array, Arrays
from .session import Session


def operands(source: Path, inputs: Arrays) -> list[Array]:
    if "A" in inputs:
        return [inputs["A"], inputs["B"]]
    weights = np.load(source.with_suffix(".npy"))
    return [inputs["input"].transpose(0, 2, 3, 1).copy(), weights.transpose(2, 3, 1, 0).copy()]


def function(source: Path, arrays: list[Array]) -> Any:
    a, b = (
        te.placeholder(array.shape, name=name) for array, name in zip(arrays, "ab", strict=True)
    )
    if arrays[0].ndim == 2:
        return te.create_prim_func([a, b, topi.nn.matmul(a, b)])
    window = json.loads(source.with_suffix(".json").read_text())
    y = topi.nn.conv2d_nhwc(a, b, window["stride"], window["padding"], 1)
    return te.create_prim_func([a, b, y]).with_attr("layout_free_buffers", [1])


def target(threads: int) -> Any:
    cpu = tvm.target.codegen.llvm_get_system_cpu()
    return tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": threads})


def build(module: Any, machine: Any, _parameters: object = None) -> Any:
    """Builds as TVM's default builder does, but without an import that exceeds its time limit."""
    return tvm.driver.build(RemoveWeightLayoutRewriteBlock(True)(module), target=machine)


def load(source: Path, inputs: Arrays, threads: int) -> Session:
    arrays, machine = operands(source, inputs), target(threads)
    database = meta_schedule.database.JSONDatabase(work_dir=str(source.with_suffix(".tvm")))
    plain = function(source, arrays)
    best = meta_schedule.tir_integration.compile_tir(database, plain, machine).mod
    whole, kernel = tvm.driver.build(best, target=machine), build(best, machine)

    def arguments(module: Any) -> list[Any]:
        infos = meta_schedule.arg_info.ArgInfo.from_entry_func(module, remove_preproc=True)
        shapes = [[int(size) for size in info.shape] for info in infos]
        # The weights of a timed call need only the packed shape, not the right values.
        values = [*arrays, np.zeros(1, np.float32)]
        return [tvm.runtime.tensor(np.resize(*pair)) for pair in zip(values, shapes, strict=True)]

    def outputs() -> Arrays:
        *_, y = tensors = arguments(tvm.IRModule({"main": plain}))
        whole(*tensors)
        return {"Y": y.numpy()} if "A" in inputs else {"output": y.numpy().transpose(0, 3, 1, 2)}

    timed, main = arguments(best), kernel["main"]
    return Session([lambda: main(*timed)], outputs)


def tune(source: Path, inputs: Arrays, threads: int, trials: int) -> dict[str, float]:
    """Returns the seconds of the whole tuning, and those until the best trial's batch ended."""
    start, best = time.monotonic(), (float("inf"), 0.0)

    def apply(_self: object, *arguments: Any) -> None:
        nonlocal best
        for result in arguments[-1]:
            if result.run_secs:
                seconds = float(np.mean([float(run) for run in result.run_secs]))
                best = min(best, (seconds, time.monotonic() - start))

    callbacks = meta_schedule.measure_callback
    clock = tvm.ir.utils.derived_object(
        type("Clock", (callbacks.PyMeasureCallback,), {"apply": apply})
    )
    meta_schedule.tune_tir(
        function(source, operands(source, inputs)),
        target(threads),
        str(source.with_suffix(".tvm")),
        trials,
        builder=meta_schedule.builder.LocalBuilder(f_build=build),
        measure_callbacks=[*callbacks.MeasureCallback.create("default"), clock()],
        seed=1,
    )
    return {"seconds": time.monotonic() - start, "best_after": best[1]}


if __name__ == "__main__":
    source, inputs, threads, trials = sys.argv[1:]
    with np.load(inputs) as archive:
        report = tune(Path(source), dict(archive), int(threads), int(trials))
    # TVM logs to standard output too, so the report starts a new line.
    print(f"\n{json.dumps(report)}")
