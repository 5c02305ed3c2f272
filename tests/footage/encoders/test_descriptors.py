from itertools import product

import numpy as np
import pytest
from scipy.stats import rankdata
from skimage import data

from footage.encoders.backbones import find_backbone
from footage.encoders.descriptors import (
    compute_binary_patterns,
    compute_color_histogram,
    compute_motion_histogram,
    compute_texture_histogram,
)

PHOTO = data.astronaut()[:300, :400]


def test_color_histogram_matches_numpy():
    expected = [np.histogram(PHOTO[..., channel], range(257), density=True)[0] for channel in range(3)]
    np.testing.assert_allclose(compute_color_histogram([PHOTO])[0], np.concatenate(expected), rtol=1e-6)


def test_binary_patterns_match_a_per_pixel_reference():
    gray = np.random.default_rng(0).integers(4, size=(6, 7), dtype=np.uint8)
    for row, column in product(range(4), range(5)):
        (a, b, c), (h, center, d), (g, f, e) = gray[row : row + 3, column : column + 3]
        expected = sum(2**bit for bit, value in enumerate((a, b, c, d, e, f, g, h)) if value >= center)
        assert compute_binary_patterns(gray)[row, column] == expected


def test_noise_has_more_non_uniform_patterns_than_a_photograph():
    noise = np.random.default_rng(0).integers(256, size=(240, 320, 3), dtype=np.uint8)
    photo, noisy = (compute_texture_histogram([image]).reshape(2, 59) for image in (PHOTO, noise))
    np.testing.assert_allclose(photo.sum(axis=1), 1, rtol=1e-5)
    assert (photo > 0).all()
    assert (noisy[:, 58] > 1.5 * photo[:, 58]).all()


def test_motion_has_one_bin_for_each_order_and_change():
    bins = {}
    for square in product((50, 100, 150, 200), repeat=4):
        frame = np.tile(np.reshape(square, (2, 2, 1)).astype(np.uint8), (22, 40, 3))
        (bin_index,) = np.flatnonzero(compute_motion_histogram([frame, frame + 20]))
        assert bins.setdefault(tuple(rankdata(square)), bin_index) == bin_index
    assert sorted(bins.values()) == [81 * order + 80 for order in range(75)]


def test_motion_histogram_separates_a_static_image_from_a_pan():
    def compute_static_fraction(frames):
        return compute_motion_histogram(frames).reshape(75, 81)[:, 40].sum()

    assert compute_static_fraction([PHOTO]) == pytest.approx(1)
    assert compute_static_fraction([np.roll(PHOTO, 3 * step, axis=1) for step in range(4)]) < 0.3


@pytest.mark.parametrize(("name", "width"), [("colour", 768), ("lbp", 118), ("motion", 6075)])
@pytest.mark.parametrize("size", [(1, 1), (1080, 1920)])
def test_descriptors_are_backbones_for_frames_of_any_size(name, width, size):
    backbone = find_backbone(name)
    batch = backbone.prepare_frames([np.zeros((*size, 3), np.uint8)] * backbone.span)
    vectors = backbone.start_engine("cpu", 1)(batch)
    assert vectors.shape == (1, width)
    assert np.isfinite(vectors).all()
