"""A key/value cache that is fed back grows in place, and behaves as if it were copied."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import onnxruntime
import pytest
from samples import parse

import tunesmith

Cache = list[np.ndarray]

# The keys grow along their last axis and the values along the one before.
DECODER = parse(
    """decoder (float[b, 3, s, 20] x, float[b, 3, 20, p] k, float[b, 3, p, 20] v, int64[1] at)
        => (float[b, 3, s, 20] y, float[b, 3, 20, t] keys, float[b, 3, t, 20] values) {
        turned = Transpose<perm = [0, 1, 3, 2]>(x)
        keys = Concat<axis = 3>(k, turned)
        bent = Tanh(x)
        values = Concat<axis = 2>(v, bent)
        scores = MatMul(x, keys)
        weights = Softmax(scores)
        mixed = MatMul(weights, values)
        scale = Gather(scales, at)
        y = Mul(mixed, scale)
    }""",
    scales=np.ones(2, np.float32),
)


@pytest.fixture
def session() -> tunesmith.InferenceSession:
    return tunesmith.InferenceSession(DECODER, threads=2)


def empty(batch: int = 2) -> Cache:
    return [np.zeros((batch, 3, 20, 0), np.float32), np.zeros((batch, 3, 0, 20), np.float32)]


def step(session: Any, cache: Cache, seed: int, rows: int = 1, at: int = 0) -> tuple[Any, Cache]:
    x = np.random.default_rng(seed).standard_normal((len(cache[0]), 3, rows, 20), np.float32)
    y, *grown = session.run(None, {"x": x, "k": cache[0], "v": cache[1], "at": np.array([at])})
    return y, grown


def copied(cache: Cache) -> Cache:
    return [array.copy() for array in cache]


def addresses(cache: Cache) -> tuple[int, ...]:
    return tuple(array.ctypes.data for array in cache)


def assert_same(actual: Cache, expected: Cache) -> None:
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


def checked_step(session: Any, cache: Cache, seed: int, rows: int = 1) -> Cache:
    """Takes a step, which must give the same bits as one from a copy of the cache."""
    expected_y, expected = step(session, copied(cache), seed, rows)
    y, grown = step(session, cache, seed, rows)
    assert_same([y, *grown], [expected_y, *expected])
    return grown


def growing(session: Any) -> Cache:
    """A cache that the next step will append to."""
    cache = empty()
    for seed in range(6):
        cache = step(session, cache, seed)[1]
    assert not any(array.flags.c_contiguous for array in cache)
    return cache


@pytest.mark.parametrize("batch", [1, 2])
def test_a_long_generation_is_right_and_seldom_moves(session: Any, batch: int) -> None:
    reference = onnxruntime.InferenceSession(DECODER)
    cache, theirs, moves = empty(batch), empty(batch), 0
    for seed in range(400):
        rows = 7 if seed % 50 == 0 else 1
        before = addresses(cache)
        expected_y, theirs = step(reference, theirs, seed, rows)
        np.testing.assert_allclose(
            step(session, copied(cache), seed, rows)[0], expected_y, atol=1e-5
        )
        cache = checked_step(session, cache, seed, rows)
        moves += addresses(cache) != before
    for pair in zip(cache, theirs, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-6)
    # Four steps pass before the first append, and then the room grows by half each time.
    assert 5 <= moves <= 9
    assert session._runner.native.plans_compiled() <= 2


def test_a_caller_who_keeps_every_cache_gets_independent_arrays(session: Any) -> None:
    history = [empty()]
    for seed in range(8):
        history.append(checked_step(session, history[-1], seed))
    arrays = [array for cache in history[1:] for array in cache]
    assert all(array.flags.c_contiguous and array.flags.writeable for array in arrays)
    assert len({array.ctypes.data for array in arrays}) == len(arrays)


def test_a_held_cache_never_changes_and_can_be_branched_from(session: Any) -> None:
    held = growing(session)
    snapshot = copied(held)
    first, second = checked_step(session, held, 10), checked_step(session, held, 11)
    assert addresses(first) == addresses(held) != addresses(second)
    with pytest.raises(ValueError, match="read-only"):
        held[0][...] = 0
    for seed in range(100):
        first, second = checked_step(session, first, seed), checked_step(session, second, seed)
    assert_same(held, snapshot)


def test_a_view_counts_as_keeping_its_array(session: Any) -> None:
    cache = growing(session)
    view = cache[1][0]
    cache = checked_step(session, cache, 0)
    cache = checked_step(session, cache, 1)
    assert not np.shares_memory(view, cache[1])


def test_edits_to_the_newest_cache_are_seen(session: Any) -> None:
    cache = empty()
    for seed in range(12):
        before = addresses(cache)
        cache = checked_step(session, cache, seed)
        cache[0][..., seed // 2] = seed
        cache[1] *= 0.5
    assert addresses(cache) == before


def test_reordered_cut_and_pickled_caches_are_ordinary_arrays(session: Any) -> None:
    for change in [
        lambda k, v: [k[[1, 1, 0]], v[[1, 1, 0]]],
        lambda k, v: [k[..., :-2], v[:, :, :-2]],
        lambda k, v: [k[::-1], v],
        lambda k, v: [v.swapaxes(2, 3), k.swapaxes(2, 3)],
        lambda k, v: pickle.loads(pickle.dumps([k, v])),
    ]:
        cache = change(*growing(session))
        for seed in range(6):
            cache = checked_step(session, cache, seed)


def test_a_cache_may_go_to_another_input_or_session(session: Any) -> None:
    other = tunesmith.InferenceSession(
        parse(
            """other (float[b, 3, p, 20] u, float[b, 3, p, 20] w)
                => (float[b, 3, t, 20] twice, float[b, 3, p, 20] same) {
                twice = Concat<axis = 2>(u, w)
                same = Identity(w)
            }"""
        )
    )
    for names in ["uw", "u", "w"]:
        values = growing(session)[1]
        expected = values.copy()
        feeds = {"u": expected, "w": expected} | dict.fromkeys(names, values)
        twice, same = other.run(None, feeds)
        assert_same([twice, same], [np.concatenate([expected, expected], 2), expected])
        same[...] = 0
        assert_same([values], [expected])
    checked_step(tunesmith.InferenceSession(DECODER), growing(session), 0)


def test_a_failed_call_spoils_nothing(session: Any) -> None:
    cache = growing(session)
    snapshot = copied(cache)
    with pytest.raises(tunesmith.Error):
        step(session, cache, 0, at=9)
    assert_same(cache, snapshot)
    checked_step(session, cache, 1)


def test_threads_may_branch_from_one_cache(session: Any) -> None:
    def generate(cache: Cache, first_seed: int) -> None:
        for seed in range(first_seed, first_seed + 20):
            cache = checked_step(session, cache, seed)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(generate, [growing(session)] * 4, range(0, 400, 100)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_appends_to_its_own_memory(session: Any) -> None:
    cache = growing(session)
    snapshot = copied(cache)
    if (child := os.fork()) == 0:
        status = 1
        try:
            checked_step(session, cache, 1)[0][...] = 0
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert_same(cache, snapshot)
    assert addresses(checked_step(session, cache, 2)) == addresses(cache)


@pytest.mark.parametrize(
    "body",
    [
        "present = Concat<axis = 1>(past, x, x, x) y = ReduceSum(present)",
        "present = Concat<axis = 1>(past, x) y = ReduceSum(past)",
        "present = Concat<axis = 1>(x, past) y = ReduceSum(present)",
        "present = Concat<axis = 1>(past, x, past) y = ReduceSum(x)",
        "present = Concat<axis = 1>(past, row) y = ReduceSum(present)",
        "present = Concat<axis = 1>(past, x) z = MatMul(present, w) y = ReduceSum(z)",
        "present = Concat<axis = 1>(past, x) z = Relu(present) u = MatMul(z, w) y = ReduceMax(u)",
        "present = Concat<axis = 1>(past, x) z = Pad(present, pads) y = ReduceSum(z)",
        "present = Concat<axis = 1>(past, x) z = NonZero(present) f = Cast<to = 1>(z) "
        "a = ReduceSum(f) b = ReduceSum(present) y = Add(a, b)",
    ],
)
def test_other_concatenations_equal_onnx_runtime(body: str) -> None:
    model = parse(
        f"""f (float[b, p, 5] past, float[b, s, 5] x) => (float[b, t, 5] present, float[1, 1, 1] y)
            {{ {body} }}""",
        row=np.ones((2, 1, 5), np.float32),
        w=np.arange(35, dtype=np.float32).reshape(5, 7),
        pads=np.array([0, 2, 1, 0, 3, 1]),
    )
    ours, theirs = tunesmith.InferenceSession(model), onnxruntime.InferenceSession(model)
    past = np.ones((2, 2, 5), np.float32)
    for number in range(7):
        feeds = {"past": past, "x": np.full((2, 1 + number % 2, 5), number, np.float32)}
        past, y = ours.run(None, feeds)
        expected, expected_y = theirs.run(None, feeds)
        np.testing.assert_array_equal(past, expected)
        np.testing.assert_allclose(y, expected_y, rtol=1e-5)


@pytest.mark.parametrize("target", ["native", "c"])
def test_a_convolution_may_read_a_cache(target: str) -> None:
    random = np.random.default_rng(0)
    model = parse(
        """f (float[b, 32, p, 12] past, float[b, 32, s, 12] x)
            => (float[b, 32, t, 12] present, float[b, 32, t, 12] y) {
            present = Concat<axis = 2>(past, x)
            y = Conv<pads = [1, 1, 1, 1]>(present, w)
        }""",
        w=random.standard_normal((32, 32, 3, 3), np.float32),
    )
    ours = tunesmith.InferenceSession(model, target=target)
    theirs = onnxruntime.InferenceSession(model)
    past = random.standard_normal((2, 32, 9, 12), np.float32)
    for _ in range(6):
        feeds = {"past": past, "x": random.standard_normal((2, 32, 3, 12), np.float32)}
        past, y = ours.run(None, feeds)
        np.testing.assert_allclose(y, theirs.run(["y"], feeds)[0], atol=1e-3)
    assert not past.flags.c_contiguous


def test_a_tensor_that_a_loop_has_grown_is_row_major() -> None:
    model = parse(
        """f (int64 n, float[2, 1, 3] x) => (float[2, t, 3] y) {
            y = Loop(n, , x) <body = b (int64 i, bool c, float[2, p, 3] past)
                => (bool d, float[2, q, 3] present) {
                d = Identity(c)
                present = Concat<axis = 1>(past, x)
            }>
        }"""
    )
    x = np.arange(6, dtype=np.float32).reshape(2, 1, 3)
    (y,) = tunesmith.InferenceSession(model).run(None, {"n": np.array(99), "x": x})
    assert y.flags.c_contiguous
    np.testing.assert_array_equal(y, x.repeat(100, axis=1))
