"""Operators keep a NaN to the outputs that read it, and long sums accurate."""

import numpy as np
import pytest
from single_node import Node, f32, floats

BAD = pytest.mark.parametrize("bad", [np.nan, np.inf])


@BAD
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resize_leaves_out_neighbours_that_have_no_weight(bad, mode):
    x = floats(1, 2, 9, 21)
    x[0, 1, 4, 10] = bad
    way = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    (y,) = Node("Resize", 19, x, None, f32(1, 1, 2, 2), **way).ours()
    np.testing.assert_allclose(y[:, :, ::2, ::2], x, rtol=1e-6)
    assert (~np.isfinite(y)).sum() == {"linear": 9, "cubic": 25}[mode]


@BAD
@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample_reads_nothing_for_a_point_in_the_padding(bad, mode):
    x, grid = np.full((1, 1, 4, 4), bad, np.float32), f32([[[-3, 0], [0, 5], [9, 9]]])
    Node("GridSample", 22, x, grid, fed=2, mode=mode).gives(np.zeros((1, 1, 1, 3)))


def test_grid_sample_holds_the_border_however_far_out():
    x, grid = f32([[[1, 2], [3, 4]]]), f32([[[1e10, -1e10], [-np.inf, np.inf]]])
    Node("GridSample", 22, x, grid, fed=2, padding_mode="border").gives([[[[2, 3]]]])


@BAD
def test_deform_conv_and_roi_align_read_nothing_beyond_the_image(bad):
    x = np.full((1, 1, 2, 2), bad, np.float32)
    far = np.full((1, 2, 2, 2), 9, np.float32)
    Node("DeformConv", 22, x, f32([[[1]]]), far, fed=3).gives(np.zeros_like(x))
    Node("RoiAlign", 22, x, f32([8, 8, 9, 9]), [0]).gives([[[[0]]]])


@BAD
@pytest.mark.parametrize("fed", [1, 2])
def test_a_transposed_convolution_spreads_a_bad_weight_only_where_it_lands(bad, fed):
    x, w = np.abs(floats(2, 6, 5, 7)), floats(6, 4, 3, 2)
    way = {"strides": [2, 3], "pads": [1, 0, 0, 1], "group": 2}
    Node("ConvTranspose", 22, x, w, floats(8), fed=fed, **way).agrees()
    w[4, 1, 2, 0] = bad
    Node("ConvTranspose", 22, x, w, floats(8), fed=fed, **way).agrees()


@BAD
def test_attention_ignores_what_the_padding_of_a_cache_holds(bad):
    q, k, v = floats(2, 2, 3, 8), floats(2, 2, 6, 8), floats(2, 2, 6, 8)
    clean = Node("Attention", 24, q, k, v, None, None, None, [4, 6], fed=4).ours()
    k[0, :, 4:] = v[0, :, 4:] = bad
    Node("Attention", 24, q, k, v, None, None, None, [4, 6], fed=4).gives(*clean)


@BAD
@pytest.mark.parametrize("length", [40, 4000])
def test_a_running_sum_is_clean_up_to_a_bad_term(bad, length):
    x = np.ones(length, np.float32)
    x[30] = bad
    Node("CumSum", 14, x, 0).gives(np.cumsum(x))


def test_long_sums_in_routines_are_accurate():
    x = np.full(300_000, 0.1, np.float32)
    exact = np.cumsum(x, dtype=np.float64)
    Node("CumSum", 14, x, 0).gives(exact, tolerance=2e-7)
    places = np.zeros(x.size, np.int64)
    total = Node("ScatterElements", 18, f32(0), places, x, reduction="add")
    total.gives(exact[-1:], tolerance=2e-7)
    image = np.full((1, 1, 600, 600), 0.1, np.float32)
    Node("RoiAlign", 22, image, f32([0, 0, 600, 600]), [0]).gives([[[[0.1]]]], tolerance=1e-7)


def test_a_transform_of_a_long_prime_length_ends():
    x = floats(1, 100_003, 1)
    spectrum = np.fft.rfft(x[0, :, 0].astype(np.float64))
    expected = np.stack([spectrum.real, spectrum.imag], -1)[None]
    Node("DFT", 17, x, onesided=1).gives(expected, tolerance=1e-6)


def test_a_log_sum_exp_keeps_small_terms_and_infinities():
    x = f32([0, -40, -40], [-np.inf] * 3, [1, np.inf, 2], [0, np.nan, 0], [3, 3, -np.inf])
    expected = [2 * np.exp(-40.0), -np.inf, np.inf, np.nan, 3 + np.log(2)]
    (y,) = Node("ReduceLogSumExp", 18, x, [1], keepdims=0).ours()
    np.testing.assert_allclose(y, expected, rtol=1e-6)
