"""Classify file names as video, image or audio."""

import re
from collections import Counter
from collections.abc import Iterable

from footage.errors import VideoError

IMAGE_SUFFIXES = (
    *(".avif", ".bmp", ".heic", ".heif", ".hif", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff"),
    ".webp",
)
VIDEO_SUFFIXES = (
    *(".264", ".265", ".360", ".3g2", ".3gp", ".apng", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv"),
    *(".gif", ".h264", ".h265", ".hevc", ".insv", ".ivf", ".m1v", ".m2p", ".m2t", ".m2ts", ".m2v", ".m4v"),
    *(".mjpeg", ".mkv", ".mod", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".nut", ".ogm", ".ogv"),
    *(".ps", ".qt", ".rm", ".rmvb", ".tod", ".ts", ".vob", ".vro", ".webm", ".wmv", ".wtv", ".y4m"),
)
AUDIO_SUFFIXES = (
    *(".aac", ".ac3", ".aif", ".aiff", ".amr", ".caf", ".flac", ".m4a", ".m4b", ".mka", ".mp3", ".oga"),
    *(".ogg", ".opus", ".wav", ".weba", ".wma"),
)
# `stream` is a one-digit stream number, as in cam2_0001.jpg, but not the seconds of 2.040.jpg.
_FRAME_NAME = re.compile(
    r"(?P<prefix>\D*)(?P<stream>(\d(?!\.\d)\D+(?=\d{3,}\.\w+$))?)\d.*?(?P<suffix>([_.-][A-Za-z]+)*\.\w+)",
    re.DOTALL,
)


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_audio(name: str) -> bool:
    return name.lower().endswith(AUDIO_SUFFIXES)


def is_media(name: str) -> bool:
    """Return whether `name` has a video or image suffix."""
    return name.lower().endswith(IMAGE_SUFFIXES + VIDEO_SUFFIXES)


def check_frame_sequence(file_names: Iterable[str]) -> None:
    """Raise VideoError unless all `file_names` of a frame directory follow one numbering pattern."""
    matches = {name: _FRAME_NAME.fullmatch(name) for name in file_names}
    stream_sizes = Counter(match["stream"] for match in matches.values() if match)
    patterns = {name for name, match in matches.items() if not match}
    for match in filter(None, matches.values()):
        # A number that only one file has is a frame index, as in frame_2_000080.jpg.
        stream = match["stream"] if stream_sizes[match["stream"]] > 1 else ""
        patterns.add(f"{match['prefix']}{stream}*{match['suffix'].lower()}")
    if len(patterns) > 1:
        raise VideoError(
            f"mixed frames: the directory has {len(patterns):,} file name patterns "
            f"({', '.join(sorted(patterns)[:8])}). Move each frame sequence to its own directory."
        )
