"""Images and sentences for measuring activation ranges. None of them is evaluation data."""

from collections.abc import Iterator

import numpy as np

from footage.encoders.preprocessing import Pixels

# scikit-image bundles these, so they need no download.
_PHOTOGRAPHS = ("astronaut", "coffee", "chelsea", "rocket", "camera", "hubble_deep_field", "coins", "page")

SENTENCES = (
    "dog",
    "a red car",
    "snow, 1987",
    "Two children build a tower from wooden blocks.",
    "a woman slices onions and drops them into a hot pan",
    "The goalkeeper dives to the left but the ball goes in!",
    "aerial view of a harbour at dusk",
    "someone is playing a video game and talking about it",
    "Why won't my printer connect? A step-by-step guide (2024)",
    "After her brother vanishes, a retired detective returns to the town that she left thirty years ago, "
    "and finds that nobody there will admit to having known him.",
    "ein alter Mann repariert ein Fahrrad im Hof",
    "une foule applaudit sous la pluie",
    "niños jugando en la playa al atardecer",
    "кошка спит на подоконнике",
    "夜の街を走る電車",
    "a news anchor reports on the election results while a map is shown behind him",
)


def generate_calibration_images() -> Iterator[Pixels]:
    """Yield each photograph unchanged, then cropped and blurred, then darkened and letterboxed."""
    from PIL import Image, ImageFilter
    from skimage import data

    rng = np.random.default_rng(0)
    for index, name in enumerate(_PHOTOGRAPHS):
        image = Image.fromarray(getattr(data, name)()).convert("RGB")
        yield np.asarray(image)
        left, top = rng.random(2) * image.size / 2
        crop = image.crop((left, top, left + image.width / 2, top + image.height / 2))
        yield np.asarray(crop.filter(ImageFilter.GaussianBlur(index % 3)))[:, :, :: (-1) ** index]
        dark = (np.asarray(image) * rng.uniform(0.2, 0.9)).astype(np.uint8)
        padding = [(image.height // 4,) * 2, (0, 0)][:: (-1) ** index]
        yield np.pad(dark, [*padding, (0, 0)])
