"""The real models after ONNX Runtime's optimizers and quantizers."""

from dataclasses import replace

import numpy as np
import onnxruntime as ort

from ..arrays import Arrays, relative_error
from ..contestants import BenchmarkError, Workload
from ..method import alternate, check, speedup
from ..models import exported
from ..optimizing import FUSING, QUANTIZING, in_one_file
from ..page import Row, announced, table
from ..settings import Settings
from ..tunesmith import untuned
from .models import CASES

__all__ = ["CASES", "measure"]

# One rounding that falls the other way changes all that follows, so two right answers for a
# quantized file may be as far apart as each is from the original's.
NOISE_FACTOR = 1.5
HEADER = [
    "model",
    *(f"{tool}: {figure}" for tool in FUSING for figure in ("error", "× the original's speed")),
    *(f"{tool}: error (noise)" for tool in QUANTIZING),
]
PREAMBLE = (
    "Untuned, at {threads} threads. Errors are against ONNX Runtime on the same file. The noise is "
    "ONNX Runtime's own error on that file, against the original."
)


def measure(settings: Settings) -> str:
    threads = max(settings.threads)
    rows = [announced([name, *compare(name, threads, settings)]) for name in settings.chosen(CASES)]
    return f"{PREAMBLE.format(threads=threads)}\n\n{table(HEADER, rows)}"


def compare(name: str, threads: int, settings: Settings) -> Row:
    (model, inputs), scratch = exported(name), settings.scratch
    original, ours = Workload(in_one_file(model, scratch), inputs, threads), untuned(scratch)
    changed, cells = replace(original, source=scratch / f"{name}-changed.onnx"), []
    for tool in FUSING.values():
        tool(original.source, inputs, changed.source)
        error = check(ours, changed, oracle(changed), scratch)
        times = alternate([(ours, changed), (ours, original)], settings.rounds)
        cells += [f"{error:.0e}", f"{speedup(*times).median:.2f}"]
    exact = oracle(original)
    for label, tool in QUANTIZING.items():
        tool(original.source, inputs, changed.source)
        theirs = oracle(changed)
        error = relative_error(ours.outputs(changed, scratch), theirs)
        noise = relative_error(theirs, exact)
        if error > NOISE_FACTOR * noise:
            raise BenchmarkError(f"{name}, {label}: the error is {error:.3f}, against {noise:.3f}")
        cells.append(f"{error:.3f} ({noise:.3f})")
    original.source.unlink()
    changed.source.unlink()
    return cells


def oracle(workload: Workload) -> Arrays:
    """ONNX Runtime's outputs, with the setting that keeps its integer sums from saturating."""
    options = ort.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = ort.InferenceSession(workload.source, options, providers=["CPUExecutionProvider"])
    with np.load(workload.inputs) as archive:
        outputs = session.run(None, dict(archive))
    return dict(zip((output.name for output in session.get_outputs()), outputs, strict=True))
