"""Random graphs that are valid at several sizes. Each grows at all of its sizes at once.

An extent is known by its value at each size, so (4, 4, 4) is fixed and (1, 9, 30) is open.
"""

import math
from contextlib import suppress
from copy import deepcopy
from random import Random

import numpy as np
from growth import Case, Graph, UnfitError

Extent = tuple[int, ...]

CALLS = 3
FIXED = [1, 2, 3, 4, 8, 16, 19]
OPEN = [2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 64, 70]
SIDES = [2, 3, 4, 5, 6, 7, 8, 9, 12, 17]
END = 2**63 - 1


def fixed(size: int) -> Extent:
    return (size,) * CALLS


def is_fixed(extent: Extent) -> bool:
    return len(set(extent)) == 1


class Graphs:
    """One graph, with its values in each call."""

    def __init__(self, seed: int) -> None:
        self.random, self.calls = Random(seed), [Graph(seed + at) for at in range(CALLS)]
        self.numbers = np.random.default_rng(seed)
        # Whether no node has a reason to do different things at different sizes.
        self.is_one_plan = True

    def shape(self, name: str) -> list[Extent]:
        return list(zip(*(call[name].shape for call in self.calls), strict=True))

    def extent(self, sizes: list[int]) -> Extent:
        """A new open extent, which is mostly 1 in some call."""
        extent = self.random.sample(sizes, CALLS)
        if self.random.random() < 0.8:
            extent[self.random.randrange(CALLS)] = 1
        return tuple(extent)

    def give(self, arrays: list[np.ndarray], is_weight: bool) -> str:
        [name] = {call.give(x, is_weight) for call, x in zip(self.calls, arrays, strict=True)}
        return name

    def constant(self, numbers, dtype=np.int64) -> str:
        return self.give([np.array(numbers, dtype)] * CALLS, True)

    def floats(self, shape: list[Extent], scale: float = 1, weight: float = 0.8) -> str:
        shapes = [[extent[at] for extent in shape] for at in range(CALLS)]
        if max(map(math.prod, shapes)) > 20_000:
            raise UnfitError
        arrays = [np.array(scale * self.numbers.standard_normal(s), np.float32) for s in shapes]
        if all(map(is_fixed, shape)) and self.random.random() < weight:
            return self.give(arrays[:1] * CALLS, True)
        return self.give(arrays, False)

    def floats_so_far(self) -> list[str]:
        return [name for name in self.calls[0].results if self.calls[0][name].dtype == np.float32]

    def pick(self, fits=lambda shape: len(shape) > 0) -> tuple[str, list[Extent]]:
        names = [name for name in self.floats_so_far() if fits(self.shape(name))]
        if not names:
            raise UnfitError
        name = names[-1] if self.random.random() < 0.7 else self.random.choice(names)
        return name, self.shape(name)

    def add(self, operator: str, *inputs: str, **attributes) -> str:
        [name] = {call.add(operator, *inputs, **attributes) for call in self.calls}
        if not all(call[name].size for call in self.calls):
            raise UnfitError
        return name

    def size_of(self, x: str, axis: int) -> str:
        return self.add("Shape", x, start=axis, end=axis + 1)

    def attempt(self, move) -> None:
        """Makes a move in all calls, or else in none."""
        # The copies share their arrays and nodes, which never change.
        parts = [(call.case.values, *call.shadows) for call in self.calls]
        shared = {id(x): x for part in parts for values in part for x in values.values()}
        shared |= {id(node): node for call in self.calls for node in call.case.nodes}
        before = deepcopy(self.calls, shared), self.is_one_plan
        with suppress(UnfitError):
            return move(self)
        self.calls, self.is_one_plan = before
        return None


def new_input(g):
    choose = g.random.choice
    if g.random.random() < 0.45:
        sides = [g.extent(SIDES) for _ in range(choose([1, 2, 2]))]
        shape = [choose([fixed(1), g.extent([2, 3, 4])]), fixed(choose(FIXED)), *sides]
    else:
        shape = [g.extent(OPEN)]
        for _ in range(choose([0, 1, 1, 2, 2, 3])):
            shape.append(choose([fixed(choose(FIXED))] * 3 + [g.extent(OPEN)] * 2 + shape[:1]))
        g.random.shuffle(shape)
    name = g.floats(shape)
    for call in g.calls:
        call.results.append(name)


def unary(g):
    g.add(g.random.choice(["Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Erf", "Exp"]), g.pick()[0])


def binary(g):
    x, shape = g.pick()

    def broadcasts(name):
        pairs = zip(g.shape(name)[::-1], shape[::-1], strict=False)
        return all(a == b or fixed(1) in (a, b) for a, b in pairs)

    if g.random.random() < 0.5:
        other = g.random.choice(list(filter(broadcasts, g.floats_so_far())))
    else:
        kept = shape[g.random.randint(0, len(shape)) :]
        other = g.floats([g.random.choice([fixed(1), extent]) for extent in kept])
    g.add(g.random.choice(["Add", "Add", "Sub", "Mul", "Max"]), *g.random.sample([x, other], 2))


def reduce(g):
    x, shape = g.pick()
    axes = g.random.sample(range(len(shape)), g.random.randint(1, min(2, len(shape))))
    kind = g.random.choice(["Sum", "Mean", "Mean", "Max", "Min", "L2", "LogSumExp"])
    g.add(f"Reduce{kind}", x, g.constant(axes), keepdims=g.random.randrange(2))


def along_axis(g):
    x, shape = g.pick()
    axis = g.random.randrange(len(shape))
    match g.random.randrange(6):
        case 0:
            g.add("LayerNormalization", x, g.floats(shape[-1:]), g.floats(shape[-1:]), epsilon=0.1)
        case 1:
            # Beyond a number of terms, a running sum is a routine and not a kernel.
            terms = (math.prod(sizes) * sizes[axis] for sizes in zip(*shape, strict=True))
            g.is_one_plan &= max(terms) <= 2**20
            g.add("CumSum", x, g.constant(axis), reverse=g.random.randrange(2))
        case _:
            g.add(g.random.choice(["Softmax", "Softmax", "LogSoftmax"]), x, axis=axis)


def transposed(g, x, order):
    return g.add("Transpose", x, perm=order)


def transpose(g):
    x, shape = g.pick(lambda shape: len(shape) > 1)
    transposed(g, x, g.random.sample(range(len(shape)), len(shape)))


def product(g):
    x, shape = g.pick(lambda shape: len(shape) > 1)
    rank = len(shape)
    if g.random.random() < 0.35:
        scores = g.add("MatMul", x, transposed(g, x, [*range(rank - 2), rank - 1, rank - 2]))
        if g.random.random() < 0.6:
            scaled = g.add("Mul", scores, g.constant(0.1, np.float32))
            g.add("MatMul", g.add("Softmax", scaled), x)
        return
    columns = g.random.choice([fixed(g.random.choice([*FIXED, 48]))] * 2 + [g.extent(OPEN)])
    batch = shape[:-2] if g.random.random() < 0.3 else []
    g.add("MatMul", x, g.floats([*batch, shape[-1], columns], 0.3))


def window(g, rank):
    kernel = [g.random.choice([1, 2, 3, 3, 5]) for _ in range(rank)]
    strides = [g.random.choice([1, 1, 2, 2, 3]) for _ in range(rank)]
    # Pads that sum to one less than the kernel suit every size.
    pads = [size // 2 for size in kernel] + [(size - 1) // 2 for size in kernel]
    if g.random.random() < 0.25:
        pads = [g.random.randrange(size) for size in kernel * 2]
    return {"kernel_shape": kernel, "strides": strides, "pads": pads}


def is_image(shape):
    return len(shape) in (3, 4) and is_fixed(shape[1])


def is_small_image(shape):
    return is_image(shape) and max(map(math.prod, zip(*shape, strict=True))) < 1500


def convolve(g):
    x, shape = g.pick(is_image)
    channels, attributes = shape[1][0], window(g, len(shape) - 2)
    groups = g.random.choice([1, 1, 1, channels])
    outputs = channels if groups > 1 else g.random.choice([*FIXED, 32])
    sizes = [outputs, channels // groups, *attributes["kernel_shape"]]
    w = g.floats(list(map(fixed, sizes)), 1 / math.sqrt(math.prod(sizes[1:])), weight=0.9)
    g.add("Conv", x, w, g.floats([fixed(outputs)]), group=groups, **attributes)


def pool(g):
    x, shape = g.pick(is_small_image)
    attributes = window(g, len(shape) - 2)
    match g.random.randrange(5):
        case 0 | 1:
            g.add("MaxPool", x, **attributes)
        case 2 | 3:
            g.add("AveragePool", x, count_include_pad=g.random.randrange(2), **attributes)
        case _:
            g.add("GlobalAveragePool", x)


def reshape(g):
    """Merges two axes or splits one, with sizes that come from Shape, as exporters write it."""
    x, shape = g.pick()
    sizes = [g.size_of(x, axis) for axis in range(len(shape))]
    axis = g.random.randrange(len(shape))
    parts = [n for n in (2, 3, 4) if all(size % n == 0 for size in shape[axis])]
    if parts and len(shape) < 5:
        sizes[axis : axis + 1] = g.random.sample([g.constant(parts[-1:]), g.constant([-1])], 2)
    elif axis + 1 < len(shape):
        is_inferred = g.random.random() < 0.5
        merged = g.constant([-1]) if is_inferred else g.add("Mul", *sizes[axis : axis + 2])
        sizes[axis : axis + 2] = [merged]
    else:
        sizes = g.random.sample(sizes, len(sizes))
    y = g.add("Reshape", x, g.add("Concat", *sizes, axis=0))
    if g.random.random() < 0.3:
        g.add("Reshape", g.add("Tanh", y), g.add("Shape", x))


def slice_(g):
    x, shape = g.pick()
    axis = g.random.randrange(len(shape))
    always = [(0, END, 2), (0, END, 3), (-1, -END, -1), (-1, END, 1), (0, 1, 1)]
    bounds = g.random.choice([*always, (1, END, 1), (0, -1, 1), (0, 4, 1), (-3, END, 2)])
    # A bound that is clamped in some calls only is a guard.
    g.is_one_plan &= bounds in always or min(shape[axis]) > 4
    start, end, step = (g.constant([number]) for number in bounds)
    g.add("Slice", x, start, end, g.constant([axis]), step)


def concat(g):
    x, shape = g.pick()
    axis = g.random.randrange(len(shape))
    shape[axis] = g.random.choice([fixed(g.random.choice(FIXED)), g.extent(SIDES)])
    parts = g.random.sample([x, x, g.floats(shape), g.floats(shape)], g.random.randint(2, 3))
    g.add("Concat", *parts, axis=axis)


def pad(g):
    x, shape = g.pick()
    pads = [g.random.choice([0, 0, 1, 2]) for _ in shape * 2]
    mode = g.random.choice(["constant", "constant", "edge", "reflect"])
    if mode == "reflect":
        pads = [min(n, min(extent) - 1) for n, extent in zip(pads, shape * 2, strict=True)]
    g.add("Pad", x, g.constant(pads), mode=mode)


def resize(g):
    x, shape = g.pick(lambda shape: is_small_image(shape) and math.prod(map(max, shape)) < 500)
    scales = [1, 1, *g.random.choices([0.5, 1, 2, 2, 3], k=len(shape) - 2)]
    mode = g.random.choice(["nearest", "linear"])
    origin = g.random.choice(["half_pixel", "asymmetric"])
    scales = g.constant(scales, np.float32)
    g.add("Resize", x, "", scales, mode=mode, coordinate_transformation_mode=origin)


MOVES = {
    new_input: 1, unary: 4, binary: 7, reduce: 3, along_axis: 4, transpose: 3, product: 6,
    convolve: 9, pool: 5, reshape: 4, slice_: 3, concat: 3, pad: 2, resize: 4,
}  # fmt: skip


def resizable_cases(seed: int) -> tuple[list[Case], bool]:
    """The calls of one model, and whether one plan should serve them all."""
    g = Graphs(seed)
    wanted = g.random.choice([1, 3, 5, 8, 12])
    while len(g.calls[0].case.nodes) < wanted:
        is_started = bool(g.calls[0].results)
        [move] = g.random.choices(list(MOVES), list(MOVES.values())) if is_started else [new_input]
        g.attempt(move)
    outputs, is_named = g.calls[0].finish().outputs, g.random.random() < 0.7

    def declared(extent):
        if is_fixed(extent):
            return extent[0]
        return "n_" + "_".join(map(str, extent)) if is_named else None

    dims = {name: list(map(declared, g.shape(name))) for name in g.calls[0].case.values}
    for call in g.calls:
        call.case.outputs, call.case.dims = outputs, dims
    return [call.case for call in g.calls], g.is_one_plan
