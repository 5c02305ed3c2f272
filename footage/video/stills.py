"""Decode still and animated images with Pillow, as the backbones' reference pipelines do."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from footage.encoders.preprocessing import Pixels
from footage.errors import VideoError
from footage.io.reader import MediaReader
from footage.video.damage import make_damage_error
from footage.video.pixels import composite_alpha
from footage.video.track import check_pixel_count

MAX_IMAGE_PIXELS = 120_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "TIFF")
_ANIMATED_FORMATS = ("PNG", "WEBP", "AVIF")  # additional images in the other formats are pages or previews
_DEFAULT_FRAME_MS = 100  # browsers' duration for a frame that declares none
_JPEG_SCAN = re.compile(rb"\xff\xda(?:[^\xff]++|\xff[\0\xd0-\xd7])*+")


class ImageDecoder:
    def __init__(self, image: Image.Image, data: bytes) -> None:
        self._image, self._data = image, data
        self.is_animated = image.format in _ANIMATED_FORMATS and getattr(image, "is_animated", False)

    @classmethod
    def from_reader(cls, reader: MediaReader) -> ImageDecoder | None:
        """Open the image in `reader`. Return None if the file is not in a supported image format."""
        data = reader.read_at(0, reader.size)
        with _translate_errors():
            try:
                return cls(_open_image(data), data)
            except Image.UnidentifiedImageError:
                return None

    def read_timestamps_ms(self) -> list[int]:
        """Return the start time of each frame, then the end time of the last, in milliseconds."""
        times = [0]
        with _translate_errors():
            for frame in ImageSequence.Iterator(self._image):
                frame.load()
                times.append(times[-1] + (round(frame.info.get("duration", 0)) or _DEFAULT_FRAME_MS))
        return times

    def decode_frame(self, index: int = 0) -> Pixels:
        with _translate_errors():
            if self.is_animated:
                self._image.seek(index)
            try:
                return _convert_to_rgb(self._image)
            except OSError:
                is_jpeg = self._image.format in ("JPEG", "MPO")
                if not is_jpeg or (pixels := _decode_unterminated_jpeg(self._data)) is None:
                    raise
                return pixels


def _open_image(data: bytes) -> Image.Image:
    formats: tuple[str, ...] = _FORMATS
    if data[4:8] == b"ftyp" and b"avi" not in data[8:12]:
        import pillow_heif

        pillow_heif.register_heif_opener()
        formats += ("HEIF",)
    with warnings.catch_warnings(action="ignore"):
        image = Image.open(io.BytesIO(data), formats=formats)
    check_pixel_count(image.width, image.height, MAX_IMAGE_PIXELS)
    return image


def _convert_to_rgb(image: Image.Image) -> Pixels:
    """Return `image` as 8-bit RGB, with its EXIF orientation applied."""
    image = ImageOps.exif_transpose(image) if image.getexif() else image
    if image.mode.startswith(("I", "F")):  # grey of more than 8 bits, which Pillow would clip
        levels = np.nan_to_num(np.asarray(image, np.float64), posinf=0, neginf=0)
        levels -= min(levels.min(), 0)
        white_levels = (level for level in (1, 255, 65_535) if levels.max() <= level)
        white = 65_535 if image.mode.startswith("I;16") else next(white_levels, levels.max())
        return np.repeat((levels * 255 / white).round().astype(np.uint8)[..., None], 3, axis=2)
    if image.has_transparency_data:
        return composite_alpha(np.asarray(image.convert("RGBA")))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _decode_unterminated_jpeg(data: bytes) -> Pixels | None:
    """Decode a JPEG that lacks only its end marker. Return None if its pixels depend on the missing bytes."""
    for scan in _JPEG_SCAN.finditer(data):
        marker = data[scan.end() + 1 : scan.end() + 2]
        if marker not in (b"\xd9", b"\xc4", b"\xda"):  # a thumbnail's end, or this image's next scan
            candidates = (data[: scan.end()] + fill * 64 + b"\xff\xd9" for fill in (b"\0", b"\xaa"))
            first, second = (_convert_to_rgb(_open_image(candidate)) for candidate in candidates)
            return first if np.array_equal(first, second) else None
    return None


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        message = f"too large: over the limit of {MAX_IMAGE_PIXELS:,} pixels. Scale it down."
        raise VideoError(message) from error
    except VideoError:
        raise
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:  # as decoders report bad data
        raise make_damage_error(str(error).strip()) from error
