"""Loops, branches and recurrent layers that run inside one plan, against ONNX Runtime."""

import signal

import numpy as np
import onnxruntime
import pytest
from samples import parse
from test_shapes import Pair, normal

import tunesmith

everywhere = pytest.mark.parametrize("target", ["native", "opencl", "cuda"], indirect=True)


def has_one_plan(pair):
    return pair.ours._runner.native.plans_compiled() == 1


@pytest.mark.parametrize(("cell", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_recurrent_layer_has_one_plan_for_all_lengths_and_batches(cell, gates):
    pair = Pair(
        parse(
            f"""g (float[T, B, 3] x, int32[B] lengths, float[2, B, 5] h)
                    => (float[T, 2, B, 5] y, float[2, B, 5] last) {{
                y, last = {cell}<hidden_size = 5, direction = "bidirectional">
                    (x, w, r, , lengths, h)
            }}""",
            w=normal(2, 5 * gates, 3),
            r=normal(2, 5 * gates, 5) / 4,
        )
    )
    for steps, batch in [(7, 2), (1, 1), (300, 3), (2, 1), (65, 17)]:
        lengths = np.linspace(steps, 0, batch).astype(np.int32)
        pair.run(x=normal(steps, batch, 3), lengths=lengths, h=normal(2, batch, 5))
    assert has_one_plan(pair)


@everywhere
@pytest.mark.parametrize("batch", [3, 0])
def test_a_long_recurrent_layer_runs_on_each_target(target, batch):
    model = parse(
        f"""g (float[300, {batch}, 3] x) => (float[300, 2, {batch}, 5] y) {{
            y = GRU<hidden_size = 5, direction = "bidirectional">(x, w, r)
        }}""",
        w=normal(2, 15, 3),
        r=normal(2, 15, 5) / 4,
    )
    if batch:
        Pair(model, target).run(x=normal(300, batch, 3))
    else:
        session = tunesmith.InferenceSession(model, target=target)
        assert session.run(None, {"x": normal(300, 0, 3)})[0].shape == (300, 2, 0, 5)


@everywhere
def test_a_loop_stops_at_its_count_or_its_condition(target):
    pair = Pair(
        parse(
            """g (float[N] x, int64 trips, bool start) => (float[N] a, float[N] b, int64 made)
                <float limit = {100}, int64 zero = {0}, int64 one = {1}> {
                step = Abs(x)
                a, b, made = Loop<body = b (int64 i, bool on, float[N] p, float[N] q, int64 n)
                    => (bool again, float[N] p2, float[N] q2, int64 n2) {
                    p2 = Identity(q)
                    q2 = Add(p, step)
                    n2 = Add(i, one)
                    most = ReduceMax<keepdims = 0>(q2)
                    again = Less(most, limit)
                }>(trips, start, x, step, zero)
            }"""
        ),
        target,
    )
    for size, trips, start in [
        (4, 3, 1),
        (9, 2**62, 1),
        (1, 0, 1),
        (2, -4, 1),
        (3, 1, 1),
        (5, 6, 0),
    ]:
        pair.run(x=normal(size), trips=np.array(trips), start=np.array(bool(start)))
    assert has_one_plan(pair)


ROWS = """g (float[T, 4] x, int64 trips) => (float[4] sum, float[?, 4] sums, float[?, 4] same)
    <bool yes = {1}, float[4] zeros = {0, 0, 0, 0}> {
    sum, sums, same = Loop<body = b (int64 i, bool on, float[4] s)
        => (bool again, float[4] next, float[4] row, float[4] weight) {
        again = Identity(on)
        picked = Gather(x, i)
        product = MatMul(picked, w)
        next = Add(s, product)
        row = Identity(next)
        weight = Exp(zeros)
    }>(trips, yes, zeros)
}"""


@everywhere
def test_a_counted_loop_indexes_by_its_trip_and_stacks(target):
    pair = Pair(parse(ROWS, w=normal(4, 4)), target)
    for rows, trips in [(5, 5), (1, 1), (400, 331), (3, 2)]:
        pair.run(x=normal(rows, 4), trips=np.array(trips))
    assert has_one_plan(pair)
    pair.run(x=normal(3, 4), trips=np.array(0))
    with pytest.raises(tunesmith.RefusedError, match=r"node `.*out of range"):
        pair.ours.run(None, {"x": normal(3, 4), "trips": np.array(4)})


@everywhere
def test_regions_nest(target):
    pair = Pair(
        parse(
            """g (float[S, T, 3] x, float[3] h) => (float[3] e, float[S, T, 3] y, float[3, 3] table)
                <float zero = {0}, int64 two = {2}> {
                table = Tanh(w)
                gain = Sigmoid(h)
                e, y = Scan<num_scan_inputs = 1, scan_input_directions = [1],
                    body = outer (float[3] a, float[T, 3] rows) => (float[3] b, float[T, 3] c) {
                    b, c = Scan<num_scan_inputs = 1, scan_output_directions = [1],
                        body = inner (float[3] p, float[3] row) => (float[3] q, float[3] r) {
                        total = ReduceSum<keepdims = 0>(row)
                        positive = Greater(total, zero)
                        q, r = If<
                            then_branch = t () => (float[3] t1, float[3] t2) {
                                t1 = Loop<body = l (int64 i, bool on, float[3] v)
                                    => (bool again, float[3] u) {
                                    again = Identity(on)
                                    mixed = MatMul(v, table)
                                    moved = Add(mixed, row)
                                    u = Mul(moved, gain)
                                }>(two, , p)
                                t2 = Neg(t1)
                            },
                            else_branch = f () => (float[3] f1, float[3] f2) {
                                f1 = Identity(p)
                                f2 = Identity(gain)
                            }
                        >(positive)
                    }>(a, rows)
                }>(h, x)
            }""",
            w=normal(3, 3) / 3,
        ),
        target,
    )
    for outer, inner in [(3, 4), (1, 1), (2, 9), (8, 1)]:
        pair.run(x=normal(outer, inner, 3), h=normal(3))
    assert has_one_plan(pair)


@everywhere
def test_a_branch_that_is_not_taken_does_not_run(target):
    pair = Pair(
        parse(
            """g (float[N] x, int64 at) => (float y) {
                size = Size(x)
                inside = Less(at, size)
                y = If<
                    then_branch = t () => (float a) { a = Gather(x, at) },
                    else_branch = e () => (float b) { b = Constant<value = float {-1}>() }
                >(inside)
            }"""
        ),
        target,
    )
    for size, at in [(3, 1), (3, 7), (9, 7), (1, 1)]:
        pair.run(x=normal(size), at=np.array(at))
    assert has_one_plan(pair)


def test_a_refused_call_does_not_keep_later_ones_from_a_region():
    pair = Pair(
        parse(
            """g (float[S, 2] a, float[T, 2] b) => (float[S, 2] y) {
                y = Scan<num_scan_inputs = 2, body = s (float[2] p, float[2] q) => (float[2] r) {
                    r = Mul(p, q)
                }>(a, b)
            }"""
        )
    )
    with pytest.raises(tunesmith.RefusedError, match=r"lengths \[2, 3\]"):
        pair.ours.run(None, {"a": normal(2, 2), "b": normal(3, 2)})
    for steps in [4, 1, 50]:
        pair.run(a=normal(steps, 2), b=normal(steps, 2))
    assert has_one_plan(pair)


def test_a_signal_stops_a_loop_that_has_no_kernel():
    session = tunesmith.InferenceSession(
        parse(
            """g (float[2] x, bool start) => (float[2] y) {
                y = Loop<body = b (int64 i, bool on, float[2] v) => (bool again, float[2] u) {
                    again = Identity(start)
                    u = Identity(v)
                }>("", start, x)
            }"""
        )
    )
    x = normal(2)
    np.testing.assert_array_equal(session.run(None, {"x": x, "start": np.array(False)})[0], x)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            session.run(None, {"x": x, "start": np.array(True)})
    finally:
        signal.signal(signal.SIGVTALRM, before)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("width", [5, 300])
def test_an_rnn_whose_first_open_axis_is_time_has_one_plan(width, threads):
    model = parse(
        f"""g (float[T, B, 3] x) => (float[T, 1, B, {width}] y) {{
            y = RNN<hidden_size = {width}>(x, w, r)
        }}""",
        w=normal(1, width, 3),
        r=normal(1, width, width) / width,
    )
    session = tunesmith.InferenceSession(model, threads=threads)
    reference = onnxruntime.InferenceSession(model)
    for steps, batch in [(7, 2), (1, 1), (90, 33)]:
        given = {"x": normal(steps, batch, 3)}
        np.testing.assert_allclose(session.run(None, given), reference.run(None, given), atol=1e-4)
    assert session._runner.native.plans_compiled() == 1


@everywhere
@pytest.mark.parametrize("cell", ["RNN", "GRU"])
def test_long_layers_before_inside_and_after_other_regions(target, cell):
    # An RNN this wide needs a loop too. `fixed` follows from weights alone, and `r` is computed.
    width, rows = {"RNN": (256, 256), "GRU": (4, 12)}[cell]
    shape, layer = f"float[70, 1, {width}]", f"{cell}<hidden_size = {width}>"
    pair = Pair(
        parse(
            f"""g ({shape} x, int64 trips, bool takes) => ({shape} y) {{
                r = Neg(w)
                all_first, first = {layer}(x, w, r)
                all_fixed, fixed = {layer}(table, w, r)
                shifted = Add(x, first)
                looped = Loop(trips, , shifted) <body = b (int64 i, bool c, {shape} v)
                        => (bool go, {shape} next) {{
                    go = Identity(c)
                    all_inner, inner = {layer}(v, w, r, , , fixed)
                    next = Add(v, inner)
                }}>
                chosen = If(takes) <
                    then_branch = t () => ({shape} a) {{
                        all_taken, taken = {layer}(looped, w, r)
                        a = Mul(looped, taken)
                    }},
                    else_branch = e () => ({shape} b) {{ b = Add(looped, fixed) }}>
                all_last, last = {layer}(chosen, w, r, , , fixed)
                y = Add(chosen, last)
            }}""",
            w=normal(1, rows, width) / width,
            table=normal(70, 1, width),
        ),
        target,
    )
    for trips, takes in [(2, True), (0, False)]:
        pair.run(x=normal(70, 1, width), trips=np.array(trips), takes=np.array(takes))
    assert has_one_plan(pair)
