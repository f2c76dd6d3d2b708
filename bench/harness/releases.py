"""The versions of the installed peers."""

from importlib.metadata import version

import numpy as np

from .contestants import execute
from .rivals import llama_python, metaschedule, pytorch_python

PACKAGES = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino", "ncnn": "ncnn", "MKL": "mkl"}


def version_under(python: str, package: str) -> str:
    script = f"from importlib.metadata import version; print(version('{package}'))"
    return execute(python, "-c", script).strip()


def release(peer: str) -> str:
    if peer == "OpenBLAS":
        number = np.show_config(mode="dicts")["Build Dependencies"]["blas"]["version"]
    elif peer == "CLBlast":
        number = execute("pkg-config", "--modversion", "clblast").strip()
    elif peer == "PyTorch":
        number = version_under(pytorch_python(), "torch")
    elif peer == "Numba":
        number = version_under(pytorch_python(), "numba")
    elif peer == "llama-cpp-python":
        number = version_under(llama_python(), peer)
    elif peer == "TVM":
        number = version_under(metaschedule().python, "apache-tvm")
    else:
        number = version(PACKAGES[peer])
    return f"{peer} {number}"
