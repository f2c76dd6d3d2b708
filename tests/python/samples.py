"""Small models for the tests of the Python package, and running a script as a user would."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx.parser
from onnx import numpy_helper

WEIGHT = np.arange(12, dtype=np.float32).reshape(4, 3) / 4 - 1


def parse(graph: str, **weights: np.ndarray) -> bytes:
    """A model from ONNX's text form."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model.SerializeToString()


def dense(rows: int | str = 2) -> bytes:
    """A model with the outputs `product`, which is x times WEIGHT, and `y`, its Relu."""
    return parse(
        f"""dense (float[{rows}, 4] x) => (float[{rows}, 3] y, float[{rows}, 3] product) {{
            product = MatMul(x, w)
            y = Relu(product)
        }}""",
        w=WEIGHT,
    )


def chain(layers: int) -> bytes:
    """A slow model whose layers take ten milliseconds or more each. `x0` is 1024 by 1024."""
    body = " ".join(f"p{n} = MatMul(x{n}, x0) x{n + 1} = Tanh(p{n})" for n in range(layers))
    return parse(f"chain (float[1024, 1024] x0) => (float[1024, 1024] x{layers}) {{ {body} }}")


def start(script: str, folder: Path, **environment: str) -> subprocess.Popen[str]:
    """Runs a script in a new interpreter and process group, with nothing on the PATH."""
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(script)],
        cwd=folder,
        env=os.environ | {"PATH": ""} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    )


def finish(process: subprocess.Popen[str], timeout: float = 120) -> tuple[str, str]:
    try:
        output, errors = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output, errors
