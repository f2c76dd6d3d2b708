"""The versions of the installed peers."""

from importlib.metadata import version

import numpy as np

from .contestants import execute
from .rivals import pytorch_python

PACKAGES = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino", "ncnn": "ncnn", "MKL": "mkl"}


def release(peer: str) -> str:
    if peer == "OpenBLAS":
        number = np.show_config(mode="dicts")["Build Dependencies"]["blas"]["version"]
    elif peer == "CLBlast":
        number = execute("pkg-config", "--modversion", "clblast").strip()
    elif peer == "PyTorch":
        script = "from importlib.metadata import version; print(version('torch'))"
        number = execute(pytorch_python(), "-c", script).strip()
    else:
        number = version(PACKAGES[peer])
    return f"{peer} {number}"
