"""Convert a decoded frame to displayed RGB: deinterlace, tone-map, scale to square pixels, crop, rotate."""

from functools import lru_cache
from typing import Any

import av
import av.filter
import numpy as np
from av.sidedata.sidedata import Type
from av.video.reformatter import ColorTrc, VideoReformatter
from PIL import Image, ImageStat

from footage.encoders.preprocessing import Pixels
from footage.errors import VideoError
from footage.video.track import MAX_VIDEO_PIXELS, Track, check_pixel_count

BT709, _UNSPECIFIED, _BT601, _BT2020 = 1, 2, 6, 9  # H.273 code points of matrices, primaries and transfers
_HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
_UNSUPPORTED_MATRICES = {8: "YCgCo", 10: "BT.2020 constant luminance", 11: "SMPTE 2085", 14: "ICtCp"}
_UNSUPPORTED_MATRICES |= {12: "chroma-derived", 13: "chroma-derived"}
_UNSUPPORTED_MATRICES |= {15: "IPT-C2", 16: "YCgCo-Re", 17: "YCgCo-Ro"}
_MIN_LIGHT_LEVEL = 215
_TONE_MAP_OPTIONS = "out_transfer=bt709:out_primaries=bt709:intent=perceptual:threads=1"


class FrameConverter:
    """Converts frames of `track` to RGB. Reuse it: setting up a conversion costs more than running it."""

    def __init__(self, track: Track) -> None:
        self._track = track
        self._reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> Pixels:
        display_matrix = frame.side_data.get(Type.DISPLAYMATRIX)
        transform = np.frombuffer(bytes(display_matrix), dtype=np.int32) if display_matrix else None
        width = max(round(frame.width * self._track.pixel_aspect), 1)
        check_pixel_count(width, frame.height, MAX_VIDEO_PIXELS)
        if name := _UNSUPPORTED_MATRICES.get(frame.colorspace):
            raise VideoError(
                f"unsupported: FFmpeg cannot convert its colour matrix, {name}. Export it as BT.709."
            )
        if frame.colorspace == _UNSPECIFIED and not (frame.format.is_rgb or frame.format.has_palette):
            is_bt2020 = frame.color_primaries == _BT2020
            frame.colorspace = _BT2020 if is_bt2020 else infer_color_matrix(frame.width, frame.height)
        if frame.interlaced_frame and frame.height >= 8:
            frame = _deinterlace_frame(frame)
        if frame.color_trc in _HDR_TRANSFERS:
            frame = _tone_map_frame(frame)
        has_alpha = frame.format.has_palette or any(part.is_alpha for part in frame.format.components)
        pixel_format = "rgba" if has_alpha else "rgb24"
        converted = self._reformatter.reformat(frame, width, frame.height, pixel_format, threads=1)
        pixels: Any = converted.to_ndarray()
        left, right, top, bottom = self._track.crop
        if left + right < frame.width and top + bottom < frame.height:
            x_scale = width / frame.width
            left, right = round(left * x_scale), round(right * x_scale)
            pixels = pixels[top : frame.height - bottom, left : width - right]
        if has_alpha:  # some encoders leave the channel unused, at zero
            pixels = composite_alpha(pixels) if pixels[..., 3].any() else pixels[..., :3]
        return pixels if transform is None else _apply_display_matrix(pixels, *transform[[0, 1, 3, 4]])


def infer_color_matrix(width: int, height: int) -> int:
    """Return the matrix that players assume for untagged YUV frames of this size: mpv's rule.

    JPEG-based codecs and VP8 are never untagged, because their decoders report BT.601.
    """
    return BT709 if width >= 1280 or height > 576 else _BT601


def get_output_color_tags(frame: av.VideoFrame) -> tuple[int, int]:
    """Return the (primaries, transfer) of the RGB pixels that `FrameConverter` makes from `frame`."""
    if frame.color_trc in _HDR_TRANSFERS:
        return BT709, BT709
    untagged = 0, _UNSPECIFIED, 3  # 0 and 3 are reserved
    primaries, transfer = frame.color_primaries, frame.color_trc
    return BT709 if primaries in untagged else primaries, BT709 if transfer in untagged else transfer


def composite_alpha(rgba: Pixels) -> Pixels:
    """Composite `rgba` on white, or on black if its opaque pixels are nearly white."""
    image = Image.fromarray(rgba)
    opacity = image.getchannel("A")
    is_light = opacity.getbbox() and ImageStat.Stat(image.convert("L"), opacity).mean[0] > _MIN_LIGHT_LEVEL
    background = Image.new("RGB", image.size, "black" if is_light else "white")
    background.paste(image, mask=opacity)
    return np.asarray(background)


def _apply_display_matrix(pixels: np.ndarray, a: int, b: int, c: int, d: int) -> Pixels:
    """Apply the matrix that maps (x, y) to (ax + cy, bx + dy), rounded to a multiple of 90 degrees."""
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])


def _deinterlace_frame(frame: av.VideoFrame) -> av.VideoFrame:
    """Interpolate `frame` from its first field, as yadif does without adjacent frames."""
    graph = _build_graph(_get_buffer_arguments(frame), ("yadif", "mode=send_frame"))
    graph.vpush(frame)
    graph.vpush(None)
    return graph.vpull()


def _tone_map_frame(frame: av.VideoFrame) -> av.VideoFrame:
    graph = _get_tone_map_graph(_get_buffer_arguments(frame), frame.color_trc, frame.color_primaries)
    graph.vpush(frame)
    return graph.vpull()


@lru_cache(maxsize=8)
def _get_tone_map_graph(buffer_arguments: str, transfer: int, primaries: int) -> av.filter.Graph:
    """Return a filter graph, cached by color properties because its first frame takes seconds."""
    return _build_graph(buffer_arguments, ("scale", _TONE_MAP_OPTIONS), ("format", "rgb24"))


def _get_buffer_arguments(frame: av.VideoFrame) -> str:
    return (
        f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1000"
        f":colorspace={frame.colorspace}:range={frame.color_range}"
    )


def _build_graph(buffer_arguments: str, *filters: tuple[str, str]) -> av.filter.Graph:
    graph = av.filter.Graph()
    graph.threads = 1
    steps = [("buffer", buffer_arguments), *filters, ("buffersink", None)]
    graph.link_nodes(*(graph.add(name, arguments) for name, arguments in steps)).configure()
    return graph
