"""Times each case's convolutions in cuDNN and its products in cuBLAS, as one CUDA graph.

Activations, biases and pooling are left out, so no network that uses these libraries is faster.
Prints the milliseconds of each case as JSON, without those that need a missing library.
"""

import ctypes
import json
import sys
from collections.abc import Callable
from ctypes import byref, c_float, c_int, c_size_t, c_void_p
from functools import partial
from statistics import median

from .cases import TIMED, Convolution, Layer, Product
from .libraries import find

Work = Callable[[], None]

REPLAYS = 50
ONE, ZERO = byref(c_float(1)), byref(c_float(0))
# These are from cuda.h and cudnn.h. FMA_MATH rules out TF32, which cuBLAS leaves off by default.
NON_BLOCKING, RELAXED_CAPTURE = 1, 2
FLOAT, NCHW, NHWC, CROSS_CORRELATION, FMA_MATH = 0, 0, 1, 1, 3
MOST_ALGORITHMS = 16
# Four of these bytes make a float near 0.01.
FILLER = 0x3C


class Algorithm(ctypes.Structure):
    """`cudnnConvolutionFwdAlgoPerf_t`, whose twin for the backward pass has the same fields."""

    _fields_ = (
        ("number", c_int),
        ("status", c_int),
        ("time", c_float),
        ("memory", c_size_t),
        ("others", c_int * 5),
    )


class Library:
    def __init__(self, path: str) -> None:
        self._functions = ctypes.CDLL(path)

    def __call__(self, name: str, *arguments: object) -> None:
        if status := getattr(self._functions, name)(*arguments):
            raise RuntimeError(f"{name} failed with status {status}")

    def make(self, name: str, *arguments: object) -> c_void_p:
        """Calls a function whose first parameter receives a handle."""
        self(name, byref(handle := c_void_p()), *arguments)
        return handle


class Gpu:
    def __init__(self) -> None:
        self.driver = driver = Library("libcuda.so.1")
        driver("cuInit", 0)
        driver("cuCtxPushCurrent_v2", driver.make("cuDevicePrimaryCtxRetain", 0))
        self.stream = driver.make("cuStreamCreate", NON_BLOCKING)

    def floats(self, count: int) -> c_void_p:
        size = c_size_t(4 * max(count, 1))
        memory = self.driver.make("cuMemAlloc_v2", size)
        self.driver("cuMemsetD8Async", memory, FILLER, size, self.stream)
        return memory

    def milliseconds(self, works: list[Work]) -> float:
        driver, stream, graph, elapsed = self.driver, self.stream, c_void_p(), c_float()
        # A library may allocate on its first call, which a capture does not allow.
        for work in works:
            work()
        driver("cuStreamSynchronize", stream)
        driver("cuStreamBeginCapture_v2", stream, RELAXED_CAPTURE)
        for work in works:
            work()
        driver("cuStreamEndCapture", stream, byref(graph))
        ready = driver.make("cuGraphInstantiateWithFlags", graph, ctypes.c_uint64(0))
        start, end = (driver.make("cuEventCreate", 0) for _ in range(2))
        times = []
        for _ in range(REPLAYS):
            # The first launch keeps the device busy while the host queues the timed one.
            for event in (start, end):
                driver("cuGraphLaunch", ready, stream)
                driver("cuEventRecord", event, stream)
            driver("cuEventSynchronize", end)
            driver("cuEventElapsedTime", byref(elapsed), start, end)
            times.append(elapsed.value)
        return median(times)


class Cublas:
    def __init__(self, path: str, gpu: Gpu) -> None:
        self.library, self.gpu = Library(path), gpu
        self.handle = self.library.make("cublasCreate_v2")
        self.library("cublasSetStream_v2", self.handle, gpu.stream)

    def work(self, product: Product) -> Work:
        """The faster of the two layouts of the weights. cuBLAS counts by columns, so it gets Yᵀ."""
        rows, columns, depth = product
        a, b, y = map(self.gpu.floats, (rows * depth, depth * columns, rows * columns))
        call = partial(self.library, "cublasSgemm_v2", self.handle)
        rest = (a, depth, ZERO, y, columns)
        works: list[Work] = [
            partial(call, transposes, 0, columns, rows, depth, ONE, b, leading, *rest)
            for transposes, leading in enumerate((columns, depth))
        ]
        return min(works, key=lambda work: self.gpu.milliseconds([work]))


class Cudnn:
    def __init__(self, path: str, gpu: Gpu) -> None:
        self.library, self.gpu = Library(path), gpu
        self.handle = self.library.make("cudnnCreate")
        self.library("cudnnSetStream", self.handle, gpu.stream)

    def work(self, layer: Convolution) -> Work:
        """The fastest algorithm, in the faster layout."""
        works = [work for layout in (NCHW, NHWC) if (work := self._in_layout(layer, layout))]
        return min(works, key=lambda work: self.gpu.milliseconds([work]))

    def _in_layout(self, layer: Convolution, layout: int) -> Work | None:
        library, floats = self.library, self.gpu.floats
        ends = [(layer.channels, layer.side), (layer.filters, layer.output_side)]
        tensors = []
        for channels, side in ends:
            tensor = library.make("cudnnCreateTensorDescriptor")
            library("cudnnSetTensor4dDescriptor", tensor, layout, FLOAT, 1, channels, side, side)
            tensors.append((tensor, floats(channels * side * side)))
        # A transposed convolution is the backward pass of the one with its ends swapped.
        (inner, _), (outer, _) = reversed(ends) if layer.is_transposed else ends
        shape = (outer, inner // layer.groups, layer.window, layer.window)
        filters = library.make("cudnnCreateFilterDescriptor")
        library("cudnnSetFilter4dDescriptor", filters, FLOAT, layout, *shape)
        weights = (filters, floats(shape[0] * shape[1] * layer.window**2))
        window = library.make("cudnnCreateConvolutionDescriptor")
        steps = (layer.padding, layer.padding, layer.stride, layer.stride, 1, 1)
        library("cudnnSetConvolution2dDescriptor", window, *steps, CROSS_CORRELATION, FLOAT)
        library("cudnnSetConvolutionGroupCount", window, layer.groups)
        library("cudnnSetConvolutionMathType", window, FMA_MATH)

        kind = "BackwardData" if layer.is_transposed else "Forward"
        first, second = (weights, tensors[0]) if layer.is_transposed else (tensors[0], weights)
        found, count = (Algorithm * MOST_ALGORITHMS)(), c_int()
        search = (first[0], second[0], window, tensors[1][0], MOST_ALGORITHMS, byref(count), found)
        library(f"cudnnFindConvolution{kind}Algorithm", self.handle, *search)
        best = next((it for it in found[: count.value] if it.status == 0), None)
        if best is None:
            return None
        workspace = (floats(best.memory // 4 + 1), c_size_t(best.memory))
        arguments = (ONE, *first, *second, window, best.number, *workspace, ZERO, *tensors[1])
        return partial(library, f"cudnnConvolution{kind}", self.handle, *arguments)


def main() -> None:
    gpu, paths = Gpu(), (find("cublas", range(12, 14)), find("cudnn", range(8, 10)))
    cublas = Cublas(paths[0], gpu) if paths[0] else None
    cudnn = Cudnn(paths[1], gpu) if paths[1] else None

    def work(layer: Layer) -> Work | None:
        if isinstance(layer, Product):
            return cublas.work(layer) if cublas else None
        return cudnn.work(layer) if cudnn else None

    times = {}
    for name in sys.argv[1:]:
        works = {layer: found for layer in dict.fromkeys(TIMED[name]) if (found := work(layer))}
        if all(layer in works for layer in TIMED[name]):
            times[name] = gpu.milliseconds([works[layer] for layer in TIMED[name]])
    print(json.dumps(times))


if __name__ == "__main__":
    main()
