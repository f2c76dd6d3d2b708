"""Imports ONNX Runtime and, given a model, its inputs and a number of threads, runs it once."""

import sys

import numpy as np
import onnxruntime

if sys.argv[1:]:
    model, inputs, threads = sys.argv[1:]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    session.run(None, dict(np.load(inputs)))
