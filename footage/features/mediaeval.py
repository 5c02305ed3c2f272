"""Read the feature directories, and write the run file, of the MediaEval memorability task."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from footage.errors import InputError
from footage.io.storage import Location

type Vector = NDArray[np.float32]

_FRAME_INDICES = (0, 56, 112)
_FRAME_FILE = re.compile(r"(.+)-(0|56|112)\.txt")


def _parse_dense(text: str, *, width: int, padded: bool = False) -> Vector:
    """Parse `width` numbers. With `padded`, there may be fewer, since LBP files omit empty bins."""
    values = np.array(text.replace(",", " ").split(), np.float32)
    if len(values) > width or (len(values) < width and not padded):
        raise ValueError(f"it has {len(values)} numbers, not {width}")
    return np.pad(values, (0, width - len(values)))


def _parse_sparse(text: str, *, width: int, first_index: int = 0) -> Vector:
    pairs = np.array(text.replace(",", " ").replace(":", " ").split(), np.float64)
    if not len(pairs) or len(pairs) != 2 * text.count(":"):
        raise ValueError("it is not a list of index:value")
    indices = pairs[::2] - first_index
    if not np.isin(indices, np.arange(width)).all():
        raise ValueError(f"it has an index outside {first_index} to {first_index + width - 1}")
    vector = np.zeros(width, np.float32)
    vector[indices.astype(int)] = pairs[1::2]
    return vector


def _parse_color_histogram(text: str) -> Vector:
    if len(lines := text.strip().splitlines()) != 3:
        raise ValueError(f"it has {len(lines)} lines, not one for each of three colours")
    return np.concatenate([_parse_sparse(line, width=256) for line in lines])


@dataclass(frozen=True)
class FeatureLayout:
    name: str
    parse: Callable[[str], Vector]
    per_frame: bool


LAYOUTS = {
    layout.name.lower(): layout
    for layout in (
        FeatureLayout("C3D", partial(_parse_dense, width=101), per_frame=False),
        FeatureLayout("HMP", partial(_parse_sparse, width=6075, first_index=1), per_frame=False),
        FeatureLayout("LBP", partial(_parse_dense, width=122, padded=True), per_frame=True),
        FeatureLayout("InceptionV3", partial(_parse_sparse, width=1000), per_frame=True),
        FeatureLayout("ColorHistogram", _parse_color_histogram, per_frame=True),
    )
}


def read_feature_directory(directory: Location, layout: FeatureLayout) -> Iterator[tuple[str, Vector]]:
    """Yield each video's file stem and concatenated frame vectors. The nearest frame replaces a gap."""
    files_by_stem: dict[str, dict[int, Location]] = defaultdict(dict)
    for file in directory.list_files():
        if file.suffix != ".txt" or file.name.startswith("."):
            continue
        if not layout.per_frame:
            files_by_stem[file.name[:-4]][0] = file
        elif match := _FRAME_FILE.fullmatch(file.name):
            files_by_stem[match[1]][int(match[2])] = file
        else:
            raise InputError(f"{file} is not named like the {layout.name} file video10-56.txt. Move it out.")

    def read_video(files: dict[int, Location]) -> Vector:
        vectors = {frame: _read_file(file, layout) for frame, file in files.items()}
        frames = _FRAME_INDICES if layout.per_frame else (0,)
        return np.concatenate([vectors[min(vectors, key=lambda i: abs(i - frame))] for frame in frames])

    with ThreadPoolExecutor(1 if directory.is_local else 32) as pool:
        yield from zip(files_by_stem, pool.map(read_video, files_by_stem.values()), strict=True)


def _read_file(file: Location, layout: FeatureLayout) -> Vector:
    try:
        return layout.parse(file.read_bytes().decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{file} is not a {layout.name} file: {error}. Replace or remove it.") from error


def encode_run_file(ids: Iterable[str], scores: Iterable[float]) -> bytes:
    """Encode `ids` and `scores` as headerless CSV lines of video, score and a confidence of 1."""
    buffer = io.StringIO()
    lines = ((video, f"{score:.8g}", 1) for video, score in zip(ids, scores, strict=True))
    csv.writer(buffer, lineterminator="\n").writerows(lines)
    return buffer.getvalue().encode()
