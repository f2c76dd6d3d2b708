"""Lookups in tables of more than 2^31 elements. Pages that are never written take no memory."""

import os

import numpy as np
import pytest
from samples import parse

import tunesmith

MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


@pytest.mark.skipif(MEMORY < 12 << 30, reason="a table of 8 GiB would be refused")
@pytest.mark.parametrize("target", ["native", "c"])
@pytest.mark.parametrize(
    ("shape", "index"),
    [((2**21 + 9, 1024), "int64"), ((2**21 + 9, 1024), "int32"), ((2**31 + 70,), "int64")],
)
def test_gather_reaches_every_row(shape, index, target):
    table, rows = np.zeros(shape, np.float32), np.array([0, shape[0] - 1, 7, -3] * 5, index)
    table[rows] = np.random.default_rng(0).standard_normal((len(rows), *shape[1:]))
    sizes = ", ".join(map(str, shape))
    graph = f"g (float[{sizes}] t, {index}[20] rows) => (float[] y) {{ y = Gather(t, rows) }}"
    session = tunesmith.InferenceSession(parse(graph), target=target)
    (found,) = session.run(None, {"t": table, "rows": rows})
    np.testing.assert_array_equal(found, table[rows])
    with pytest.raises(tunesmith.Error, match="out of range"):
        session.run(None, {"t": table, "rows": rows + 1})
