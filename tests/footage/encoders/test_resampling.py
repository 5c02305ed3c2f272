"""Resizing agrees with Pillow, which the backbones' own pipelines use."""

import numpy as np
import pytest
from PIL import Image
from skimage import data

from footage.encoders.resampling import FILTERS, resample_image


@pytest.mark.parametrize("filter", FILTERS)
def test_random_boxes_match_pillow_within_rounding(filter):
    rng, photograph, errors = np.random.default_rng(0), Image.fromarray(data.astronaut()), []
    for _ in range(60):
        size, shape = np.exp(rng.uniform(0, 7, 2)).astype(int), rng.integers(1, 240, 2)
        image, extent = photograph.resize(size[::-1].tolist()), size * rng.uniform(0.3, 1, 2)
        top, left = corner = (size - extent) * rng.random(2)
        (bottom, right), (height, width) = corner + extent, shape.tolist()
        # One axis at a time, since Pillow resizes some tall boxes vertically first.
        method = Image.Resampling[filter.upper()]
        resized_rows = image.resize((width, image.height), method, (left, 0, right, image.height))
        expected = resized_rows.resize((width, height), method, (0, top, width, bottom))
        actual = resample_image(np.asarray(image), corner, extent, shape, filter)
        errors.append(np.abs(actual.astype(int) - expected).ravel())
    assert np.concatenate(errors).max() <= 2
    assert np.concatenate(errors).mean() < 0.002
