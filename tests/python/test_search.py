"""A user's own search strategies and cost models."""

import numpy as np
import pytest

import tunesmith

PRODUCT = "def f(A: f32[48, 64], B: const f32[64, 64]) -> Y { Y[i, j] = sum[k](A[i, k] * B[k, j]) }"


def tune(**options):
    return tunesmith.tune(tunesmith.compile(PRODUCT), trials=40, **options)


def test_a_searcher_hears_of_all_that_it_asks_for():
    told = []

    class Listed:
        def __init__(self, space):
            self.good = space.starting_points(3)
            assert space.schedule(self.good[0])
            assert space.features(self.good[0])[0] > 0
            assert space.schedule([-1]) is None
            assert space.features([0]) is None
            self.waiting = [[0], *self.good, np.array(self.good[0]), [70000] * len(self.good[0])]

        def ask(self, count):
            asked, self.waiting = self.waiting[:count], self.waiting[count:]
            return asked

        def tell(self, config, seconds):
            told.append((tuple(config), seconds))

    assert tune(search=Listed).trials == 3
    assert len({config for config, seconds in told if seconds}) == 3
    assert sum(seconds is None for _, seconds in told) == 2


def test_a_predictor_is_fitted_before_it_is_asked():
    fitted, asked = [], []

    class Estimate:
        def __init__(self, _space):
            pass

        def fit(self, features, seconds):
            assert features.shape[0] == len(seconds)
            assert (seconds > 0).all()
            fitted.append(features.shape[1])

        def predict(self, features):
            asked.append(features.shape[1] == fitted[-1])
            return features[:, 0]

    assert tune(cost_model=Estimate).trials == 40
    assert asked
    assert all(asked)


class Faulty:
    def __init__(self, _space):
        pass

    def ask(self, _count):
        raise ZeroDivisionError("mine")

    def fit(self, _features, _seconds):
        pass

    def predict(self, _features):
        return []


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"search": Faulty}, ZeroDivisionError, "mine"),
        ({"cost_model": Faulty}, tunesmith.RefusedError, "predict gave 0 times"),
        ({"search": Faulty(None)}, tunesmith.RefusedError, "a class that takes a Space"),
        ({"cost_model": "forest"}, tunesmith.RefusedError, "treegru"),
    ],
)
def test_faults_are_raised(options, error, message):
    with pytest.raises(error, match=message):
        tune(**options)
