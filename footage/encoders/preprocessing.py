"""Convert frames to network inputs, with the resize and crop that the network was trained with."""

import io
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from footage.encoders.resampling import resample_image

type Pixels = NDArray[np.uint8]  # (height, width, 3), upright RGB

_CROP_SCALES = (1.0, 0.875, 0.75, 0.66)  # of the shorter side, as in Temporal Segment Networks


@dataclass(frozen=True)
class Preprocessing:
    """Resize, then center-crop. The network normalizes its own input, so that crops are sent as uint8."""

    crop: tuple[int, int]  # height, width
    resize: tuple[int, int]
    fit: Literal["shortest", "longest", "squash"]  # the side of the frame that is scaled to `resize`
    interpolation: str
    fill: tuple[int, int, int] = (0, 0, 0)  # the padding color for `longest`
    span: int = 1  # consecutive frames in one input
    views: int = 0  # if not 0, the number of random crops and flips that replace the center crop

    def __call__(self, frames: Sequence[Pixels]) -> Pixels:
        """Return (inputs, height, width, 3), or (1, span, height, width, 3) padded with the last frame."""
        if self.views:
            return np.stack(self._crop_randomly(frames[0]))
        crops = [self._crop_center(pixels) for pixels in frames[: self.span]]
        crops += crops[-1:] * (self.span - len(crops))
        return np.stack(crops) if self.span == 1 else np.stack(crops)[None]

    def _crop_center(self, pixels: Pixels) -> Pixels:
        size = np.array(pixels.shape[:2])
        scales = np.array(self.resize) / size
        if self.fit == "longest":
            resized = np.maximum(np.round(size * scales.min()), 1).astype(int)
        elif self.fit == "shortest":
            side = scales.argmax()
            resized = size * self.resize[side] // size[side]
        else:
            resized = np.array(self.resize)
        visible = np.minimum(resized, self.crop)
        corner = np.round((resized - visible) / 2) * size / resized
        image = resample_image(pixels, corner, visible * size / resized, visible, self.interpolation)
        if tuple(visible) == self.crop:
            return image
        canvas = np.full((*self.crop, 3), self.fill, dtype=np.uint8)
        top, left = (self.crop - visible) // 2
        canvas[top : top + visible[0], left : left + visible[1]] = image
        return canvas

    def _crop_randomly(self, pixels: Pixels) -> list[Pixels]:
        size = np.array(pixels.shape[:2])
        rng = np.random.default_rng(zlib.crc32(pixels[::16, ::16].tobytes()))  # deterministic per frame
        crops = []
        for index in range(self.views):
            extent = size.min() * np.take(_CROP_SCALES, rng.integers(3) + rng.integers(2, size=2))
            corner = rng.random(2) * (size - extent)
            image = resample_image(pixels, corner, extent, np.array(self.crop), self.interpolation)
            crops.append(image if index % 2 else image[:, ::-1])
        return crops


def encode_thumbnail(frames: Sequence[Pixels], size: tuple[int, int] = (240, 180)) -> NDArray[np.uint8]:
    """Return the JPEG bytes of `frames[0]`, scaled down to fit `size` (width, height)."""
    image, encoded = Image.fromarray(frames[0]), io.BytesIO()
    image.thumbnail(size)
    image.save(encoded, "JPEG", quality=75)
    return np.frombuffer(encoded.getvalue(), dtype=np.uint8)
