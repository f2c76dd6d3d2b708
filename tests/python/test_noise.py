"""The random operators, which no other runtime's draws can check."""

import numpy as np
from samples import parse

import tunesmith


def draws(text, **feeds):
    session = tunesmith.InferenceSession(parse(text))
    return [session.run(None, feeds)[0] for _ in range(2)]


def test_normal_draws_have_their_mean_and_scale_and_are_new_each_call():
    first, second = draws(
        "g (int64[N, 500] x) => (float[N, 500] y)"
        "{ y = RandomNormalLike<dtype = 1, mean = 3.0, scale = 2.0>(x) }",
        x=np.zeros((200, 500), np.int64),
    )
    assert first.shape == (200, 500)
    assert abs(first.mean() - 3) < 0.05
    assert abs(first.std() - 2) < 0.05
    assert abs((abs(first - 3) < 2).mean() - 0.683) < 0.02
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.03


def test_a_seed_repeats_the_sequence_and_no_draw_is_folded_into_a_constant():
    model = """g (float[1] x) => (float[9000] y) {
        u = RandomUniform<shape = [9000], low = -1.0, high = 3.0, seed = 7.0>()
        square = Mul(u, u)
        y = Add(square, x)
    }"""
    first, second = draws(model, x=np.zeros(1, np.float32))
    assert first.max() <= 9
    assert abs(first.mean() - 7 / 3) < 0.15
    assert (first != second).mean() > 0.99
    np.testing.assert_array_equal(draws(model, x=np.zeros(1, np.float32)), [first, second])
