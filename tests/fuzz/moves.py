"""Random graphs. Each move adds a node, or a few that the compiler treats as a pattern."""

import math
from contextlib import suppress

import numpy as np
from growth import Case, Graph, UnfitError
from onnx import TensorProto, helper

SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33]
OPEN_SHARE = 0.3
CHANNELS = [1, 3, 4, 8, 16, 16, 19, 24, 32, 48]
UNARY = [
    "Abs", "Ceil", "Celu", "Cos", "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish",
    "Identity", "LeakyRelu", "Log", "Mish", "Neg", "Reciprocal", "Relu", "Relu", "Relu", "Round",
    "Selu", "Sigmoid", "Sign", "Sin", "Softplus", "Softsign", "Sqrt", "Tanh",
]  # fmt: skip
BINARY = ["Add", "Add", "Add", "Mul", "Mul", "Sub", "Div", "Max", "Min"]
REDUCTIONS = ["L1", "L2", "LogSumExp", "Max", "Mean", "Mean", "Min", "Prod", "Sum", "SumSquare"]


def has_axes(array):
    return array.ndim > 0


def is_image(array):
    return 3 <= array.ndim <= 5 and array.size > 0


def some_axis(g, x):
    return g.random.randrange(-g[x].ndim, g[x].ndim)


def some_axes(g, x):
    rank = g[x].ndim
    chosen = g.random.sample(range(rank), g.random.randint(1, rank))
    return [axis - g.random.choice([0, rank]) for axis in chosen]


def any_value(g, fits=has_axes):
    return g.pick(fits, g.random.choice([np.float32] * 8 + [np.int64, np.bool_]))


def partner(g, x):
    """A value that broadcasts with x: one from the graph, or a new one."""

    def broadcasts(array):
        pairs = zip(array.shape[::-1], g[x].shape[::-1], strict=False)
        return all(a == b or 1 in (a, b) for a, b in pairs)

    if g.random.random() < 0.5:
        names = [name for name in g.results if g[name].dtype == np.float32 and broadcasts(g[name])]
        return g.random.choice(names or [x])
    kept = g[x].shape[g.random.randint(0, g[x].ndim) :]
    return g.floats([g.random.choice([1, size]) for size in kept], mean=g.random.choice([0, 4]))


def new_input(g):
    choose = g.random.choice
    if g.random.random() < 0.45:
        sides = [choose([1, 3, 4, 6, 7, 8, 12, 14]) for _ in range(choose([1, 2, 2, 2, 2, 2]))]
        shape = [choose([1, 1, 2]), choose(CHANNELS), *sides]
    else:
        shape = [choose(SIZES) for _ in range(choose([0, 1, 2, 2, 3, 3, 4, 5]))]
        if shape and g.random.random() < 0.1:
            shape[g.random.randrange(len(shape))] = 0
    if math.prod(shape) > 10_000:
        raise UnfitError
    g.results.append(g.floats(shape, weight=0.1 if g.results else 0))


def unary(g):
    g.add(g.random.choice(UNARY), g.pick())


def clip(g):
    bounds = [g.random.choice(["", g.floats([], 0.3, mean)]) for mean in (-0.5, 1)]
    g.add("Clip", g.pick(), *bounds)


def binary(g):
    x, operator = g.pick(), g.random.choice(BINARY)
    g.add(operator, *g.random.sample([x, partner(g, x)], 2))


def several(g):
    x = g.pick()
    g.add(g.random.choice(["Sum", "Mean", "Max"]), x, partner(g, x), partner(g, x))


def power(g):
    g.add("Pow", g.pick(), g.give(np.array(g.random.choice([2, 3, 0.5, -1]), np.float32), True))


def select(g):
    x, operator = g.pick(), g.random.choice(["Less", "GreaterOrEqual", "Equal"])
    mask = g.add(operator, x, partner(g, x))
    if g.random.random() < 0.3:
        mask = g.add(g.random.choice(["And", "Or", "Xor"]), mask, g.pick(dtype=np.bool_))
    g.add("Where", mask, partner(g, x), partner(g, x))


def cast(g):
    to = g.random.choice([TensorProto.FLOAT, TensorProto.FLOAT, TensorProto.INT64])
    g.add("Cast", g.pick(dtype=g.random.choice([np.float32, np.int64, np.bool_])), to=to)


def integers(g):
    operator = g.random.choice(["Add", "Sub", "Mul", "Div", "Mod", "Max"])
    y = g.add(operator, g.pick(dtype=np.int64), g.ints(g.random.choice([-3, 2, 5])))
    g.add("Cast", y, to=TensorProto.FLOAT)


def reduce(g):
    x = g.pick(has_axes)
    axes = [g.ints(some_axes(g, x))] if g.random.random() < 0.9 else []
    g.add("Reduce" + g.random.choice(REDUCTIONS), x, *axes, keepdims=g.random.randrange(2))


def along_axis(g):
    x = g.pick(lambda array: array.ndim and array.size)
    axis, flag = some_axis(g, x), lambda: g.random.randrange(2)
    match g.random.choice(["Softmax", "Softmax", "LogSoftmax", "ArgMax", "ArgMin", "CumSum", ""]):
        case "CumSum":
            g.add("CumSum", x, g.ints(axis), exclusive=flag(), reverse=flag())
        case "ArgMax" | "ArgMin" as operator:
            g.add(operator, x, axis=axis, keepdims=flag(), select_last_index=flag())
        case "":
            count = g.ints([g.random.randint(1, g[x].shape[axis])])
            g.add("TopK", x, count, axis=axis, largest=flag(), outputs=2)
        case operator:
            g.add(operator, x, axis=axis)


def normalize(g):
    x = g.pick(lambda array: array.ndim > 1 and array.size)
    shape, axis = g[x].shape, g.random.choice([-1, -1, some_axis(g, x)])
    match g.random.choice(["Batch", "Layer", "Layer", "Instance", "spelled out"]):
        case "Batch":
            batch_norm(g, x)
        case "Layer":
            g.add("LayerNormalization", x, *(g.floats(shape[axis:]) for _ in "sb"), axis=axis)
        case "Instance":
            g.add("InstanceNormalization", x, *(g.floats(shape[1:2]) for _ in "sb"))
        case _:
            centred = g.add("Sub", x, g.add("ReduceMean", x, g.ints([axis])))
            variance = g.add("ReduceMean", g.add("Mul", centred, centred), g.ints([axis]))
            g.add("Div", centred, g.add("Sqrt", g.add("Add", variance, g.floats([], 0, 0.1))))


def batch_norm(g, x):
    channels = g[x].shape[1:2]
    statistics = [g.floats(channels, weight=0.95) for _ in range(3)]
    return g.add("BatchNormalization", x, *statistics, g.floats(channels, 0.1, 1, weight=0.95))


def transpose(g):
    x = any_value(g)
    g.add("Transpose", x, perm=g.random.sample(range(g[x].ndim), g[x].ndim))


def reshape(g):
    x = any_value(g, lambda array: True)
    shape, rest = [], g[x].size
    for _ in range(g.random.randrange(4)):
        shape.append(g.random.choice([n for n in range(1, 50) if rest % n == 0]))
        rest //= shape[-1]
    shape.insert(g.random.randint(0, len(shape)), g.random.choice([rest, -1]) if rest else 0)
    g.add("Reshape", x, g.ints(shape), allowzero=int(not rest))


def regroup(g):
    x = any_value(g)
    match g.random.randrange(5):
        case 0:
            g.add("Flatten", x, axis=some_axis(g, x))
        case 1 if g[x].ndim < 5:
            g.add("Unsqueeze", x, g.ints([some_axis(g, x)]))
        case 2:
            g.add("Squeeze", x)
        case 3:
            other = g.pick(lambda array: array.size == g[x].size > 0)
            g.add("Reshape", x, g.add("Shape", other))
        case _:
            g.add("Trilu", x, g.ints(g.random.randint(-2, 2)), upper=g.random.randrange(2))


def shuffle_pixels(g):
    x = g.pick(lambda array: array.ndim == 4 and array.size)
    if g.random.random() < 0.5:
        g.add("SpaceToDepth", x, blocksize=2)
    else:
        g.add("DepthToSpace", x, blocksize=2, mode=g.random.choice(["DCR", "CRD"]))


def slice_(g):
    x = any_value(g)
    axes, bounds = some_axes(g, x)[:2], []
    for size in (g[x].shape[axis] for axis in axes):
        step = g.random.choice([1, 1, 1, 2, 3, -1, -2])
        ends = sorted(g.random.randint(0, size) for _ in "ab")
        ends[1] += g.random.choice([0, 1, 1, 1, 1, 1 << 62])
        bounds.append([*(ends if step > 0 else [ends[1], ends[0] - size - 1]), step])
    starts, ends, steps = zip(*bounds, strict=True)
    g.add("Slice", x, g.ints(starts, g.random.random() < 0.9), *map(g.ints, (ends, axes, steps)))


def concat(g):
    x = g.pick(has_axes)
    axis, parts = some_axis(g, x), [x]

    def across(shape):
        return np.delete(shape, axis).tolist() if len(shape) == g[x].ndim else None

    for _ in range(g.random.randint(1, 3)):
        shape = list(g[x].shape)
        shape[axis] = g.random.choice([0, *SIZES])
        known = g.pick(lambda array: across(array.shape) == across(shape))  # noqa: B023
        parts.append(known if g.random.random() < 0.7 else g.floats(shape, weight=0.5))
    g.add("Concat", *g.random.sample(parts, len(parts)), axis=axis)


def split(g):
    x = any_value(g)
    axis = some_axis(g, x)
    size = g[x].shape[axis]
    cuts = sorted(g.random.randint(0, size) for _ in range(g.random.randint(1, 2)))
    g.add("Split", x, g.ints(np.diff([0, *cuts, size])), axis=axis, outputs=len(cuts) + 1)


def pad(g):
    x = g.pick(lambda array: array.ndim and array.size)
    pads = [g.random.choice([0, 0, 0, 1, 2]) for _ in range(2 * g[x].ndim)]
    mode = g.random.choice(["constant", "constant", "edge", "reflect", "wrap"])
    g.add("Pad", x, g.ints(pads), g.random.choice(["", g.floats([])]), mode=mode)


def repeat(g):
    x = any_value(g)
    if g.random.random() < 0.5:
        g.add("Tile", x, g.ints([g.random.choice([1, 1, 2, 3]) for _ in g[x].shape]))
    else:
        shape = [g.random.choice(SIZES) if size == 1 else size for size in (1, *g[x].shape)]
        g.add("Expand", x, g.ints(shape[g.random.randrange(2) :]))


def gather(g):
    x = any_value(g, lambda array: array.ndim and array.size)
    axis, operator = some_axis(g, x), g.random.choice(["Gather", "Gather", "GatherElements"])
    shape = [g.random.choice([0, *SIZES[:9]]) for _ in range(g.random.randrange(3))]
    if operator == "GatherElements":
        shape = list(g[x].shape)
        shape[axis] = g.random.choice(SIZES)
    indices = g.numbers.integers(-g[x].shape[axis], g[x].shape[axis], shape)
    g.add(operator, x, g.ints(indices, g.random.random() < 0.5), axis=axis)


def product(g):
    x, columns = g.pick(has_axes), g.random.choice(SIZES + CHANNELS)
    depth = g[x].shape[-1]
    scale = 1 / math.sqrt(max(depth, 1))
    match g.random.randrange(5):
        case 0:
            g.add("MatMul", x, g.pick(lambda array: array.shape[-2:][:1] == (depth,)))
        case 1 if g[x].ndim > 1:
            g.add("MatMul", g.floats([columns, g[x].shape[-2]], scale), x)
        case 2 if g[x].ndim == 2:
            flip_x, flip_w = g.random.randrange(2), g.random.randrange(2)
            w = g.floats([g[x].shape[1 - flip_x], columns][:: -1 if flip_w else 1], scale)
            factors = {name: g.random.choice([1.0, 0.5]) for name in ("alpha", "beta")}
            g.add("Gemm", x, w, g.floats([columns]), transA=flip_x, transB=flip_w, **factors)
        case _:
            batch = g[x].shape[g.random.randint(0, g[x].ndim) : -2]
            y = g.add("MatMul", x, g.floats([*batch, depth, columns], scale))
            epilogue(g, g.add("Add", y, g.floats([columns])) if g.random.random() < 0.6 else y)


def epilogue(g, y):
    if g.random.random() < 0.5:
        g.add(g.random.choice(["Relu", "Relu", "Gelu", "Tanh", "HardSwish"]), y)


def attention(g):
    x = g.pick(lambda array: array.ndim > 1 and array.size)
    order = [*range(g[x].ndim - 2), g[x].ndim - 1, g[x].ndim - 2]
    keys, values = (g.pick(lambda array: array.shape == g[x].shape) for _ in "kv")
    scores = g.add("MatMul", x, g.add("Transpose", keys, perm=order))
    scores = g.add(g.random.choice(["Mul", "Div"]), scores, g.floats([], 0.1, 1))
    scores = g.add("Add", scores, partner(g, scores)) if g.random.random() < 0.4 else scores
    g.add("MatMul", g.add("Softmax", scores), values)


def window(g, rank):
    def per_axis(choices):
        same = g.random.choice(choices)
        return [same if g.random.random() < 0.85 else g.random.choice(choices) for _ in range(rank)]

    kernel = per_axis([1, 1, 2, 3, 3, 3, 3, 4, 5])
    pads = [size // 2 for size in kernel] * 2
    pads = pads if g.random.random() < 0.6 else [g.random.randrange(size) for size in kernel * 2]
    strides, dilations = per_axis([1, 1, 1, 2, 2, 3]), per_axis([1] * 7 + [2])
    return {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads}


def convolve(g):
    x = g.pick(is_image)
    channels, shape = g[x].shape[1], window(g, g[x].ndim - 2)
    groups = g.random.choice([1, 1, 1, 1, channels, math.gcd(channels, 4)])
    outputs = groups * g.random.choice(CHANNELS if groups == 1 else [1, 1, 2, 4])
    scale = 1 / math.sqrt(channels // groups * math.prod(shape["kernel_shape"]))
    w = g.floats([outputs, channels // groups, *shape["kernel_shape"]], scale, weight=0.9)
    y = g.add("Conv", x, w, g.random.choice(["", g.floats([outputs])]), group=groups, **shape)
    epilogue(g, batch_norm(g, y) if g.random.random() < 0.3 else y)


def convolve_transposed(g):
    x = g.pick(lambda array: is_image(array) and array.size < 600)
    shape, outputs = window(g, g[x].ndim - 2), g.random.choice([1, 3, 8, 16])
    w = g.floats([g[x].shape[1], outputs, *shape["kernel_shape"]], 0.3, weight=0.9)
    epilogue(g, g.add("ConvTranspose", x, w, g.floats([outputs]), **shape))


def pool(g):
    x = g.pick(lambda array: is_image(array) and array.size < 2500)
    shape = window(g, g[x].ndim - 2) | {"dilations": None}
    match g.random.randrange(3):
        case 0:
            g.add("MaxPool", x, ceil_mode=g.random.randrange(2), **shape)
        case 1:
            g.add("AveragePool", x, count_include_pad=g.random.randrange(2), **shape)
        case _:
            g.add(g.random.choice(["GlobalAveragePool", "GlobalMaxPool"]), x)


def resize(g):
    x = g.pick(lambda array: array.ndim == 4 and 0 < array.size < 400)
    scales = np.array([1, 1, *g.random.choices([0.5, 1, 2, 2, 3], k=2)], np.float32)
    mode = g.random.choice(["nearest", "linear"])
    origin = g.random.choice(["half_pixel", "asymmetric"])
    g.add("Resize", x, "", g.give(scales, True), mode=mode, coordinate_transformation_mode=origin)


def untyped(name, element=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, element, None)


def branch(g):
    x, stem = g.pick(), f"inner{len(g.case.values)}"
    total = g.add("ReduceSum", g.pick(), keepdims=0)
    bodies = {}
    for side in ("then_branch", "else_branch"):
        first, last = f"{stem}{side}0", f"{stem}{side}1"
        nodes = [
            helper.make_node(g.random.choice(["Add", "Mul"]), [x, partner(g, x)], [first]),
            helper.make_node(g.random.choice(["Relu", "Tanh", "Neg"]), [first], [last]),
        ]
        bodies[side] = helper.make_graph(nodes, side, [], [untyped(last)])
    g.add("If", g.add("Greater", total, g.floats([])), **bodies)


def loop(g):
    x = g.pick(has_axes)
    trip, go, state, mixed, after = (f"inner{len(g.case.values)}{end}" for end in "abcde")
    w = g.floats(g[x].shape[-1:] * 2, 0.2)
    nodes = [
        helper.make_node("MatMul", [state, w], [mixed]),
        helper.make_node("Tanh", [mixed], [after]),
    ]
    flag = helper.make_tensor_value_info(go, TensorProto.BOOL, [])
    given = [helper.make_tensor_value_info(trip, TensorProto.INT64, []), flag, untyped(state)]
    body = helper.make_graph(nodes, "body", given, [flag, untyped(after)])
    trips = g.ints(g.random.randrange(4), g.random.random() < 0.5)
    g.add("Loop", trips, g.give(np.array(True), True), x, body=body)


def shape_from_data(g):
    x = g.pick(lambda array: array.ndim and array.size < 2000)
    g.add("Cast", g.add("NonZero", g.add("Greater", x, g.floats([]))), to=TensorProto.FLOAT)


MOVES = {
    new_input: 2, unary: 7, clip: 1, binary: 10, several: 1, power: 1, select: 2, cast: 1,
    integers: 1, reduce: 4, along_axis: 3, normalize: 3, transpose: 5, reshape: 5, regroup: 3,
    shuffle_pixels: 1, slice_: 4, concat: 4, split: 2, pad: 2, repeat: 2, gather: 3, product: 7,
    attention: 1, convolve: 12, convolve_transposed: 3, pool: 4, resize: 2, branch: 0.6, loop: 0.4,
    shape_from_data: 0.3,
}  # fmt: skip


def random_case(seed: int) -> Case:
    g = Graph(seed)
    wanted = g.random.choice([2, 4, 6, 9, 14, 20])
    while len(g.case.nodes) < wanted:
        [move] = g.random.choices(list(MOVES), list(MOVES.values())) if g.results else [new_input]
        with suppress(UnfitError):
            move(g)
    case = g.finish()
    if g.random.random() < OPEN_SHARE:
        g.open_dimensions()
    return case
