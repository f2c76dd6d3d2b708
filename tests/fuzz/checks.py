"""Running the calls of a random graph in one session, and reporting what went wrong."""

import platform
import re
from pathlib import Path
from random import Random

import numpy as np
import onnx
from growth import Case, differs

import tunesmith

TARGETS = ["native", "avx2" if platform.machine() == "x86_64" else "native"]


def random_options(random: Random) -> dict:
    return {"threads": random.randint(1, 3), "target": random.choice(TARGETS)}


def fault_of(calls: list[Case], options: dict, is_tuned: bool, is_one_plan: bool = False):
    """The first fault in some calls of one model, or None."""
    model, plans = calls[0].model().SerializeToString(), []
    try:
        if is_tuned:
            tunesmith.tune(model, trials=24, inputs=calls[0].inputs(), **options)
        session = tunesmith.InferenceSession(model, **options)
        # Repeating the first call checks that nothing left in the buffers affects it.
        for number, call in [*enumerate(calls), (0, calls[0])]:
            for name, output in zip(call.outputs, session.run(None, call.inputs()), strict=True):
                if why := differs(output, call.values[name]):
                    return f"in call {number}, {name} is {why}"
            plans.append(session._runner.native.plans_compiled())
    except tunesmith.Error as error:
        return str(error)
    if plans[-1] > (1 if is_one_plan else plans[-2]):
        return f"the session fell back on more plans: after each call it had compiled {plans}"
    if plans[-1] > plans[0]:
        print(f"later sizes took more plans, {plans}:", *(node.op_type for node in calls[0].nodes))
    return None


def describe(calls: list[Case], options: dict, folder: Path) -> str:
    """Saves a model and the inputs of its calls, and returns them as text."""
    onnx.save(calls[0].model(), folder / "model.onnx")
    lines = [f"with {options}, in {folder}"]
    for number, call in enumerate(calls):
        np.savez(folder / f"inputs{number}.npz", **call.inputs())
        lines.append(f"call {number}: { {name: x.shape for name, x in call.inputs().items()} }")
    text = re.sub(r"\{[^{}\n]{60,}\}", "{...}", onnx.printer.to_text(calls[0].model().graph))
    return "\n".join([*lines, text])
