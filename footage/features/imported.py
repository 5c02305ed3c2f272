"""Read features that were computed elsewhere: Parquet, npz, npy and MediaEval's directories."""

import math
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.lib import format as npy
from numpy.typing import NDArray

from footage.errors import InputError
from footage.features.mediaeval import LAYOUTS, FeatureLayout, read_feature_directory
from footage.features.shards import VideoFeatures
from footage.io.inventory import VideoFile
from footage.io.media import is_media
from footage.io.storage import Location
from footage.progress import log_message

MAX_WIDTH = 65_536
_ID_NAMES = ("video", "videos", "id", "ids")
_TIME_NAMES = ("seconds", "timestamps", "timestamps_ms")
_GENERIC_ARRAY_NAME = re.compile(r"arr_\d+|x|data|rgb|flow|(.*_)?(feat|feature|emb|embedding|vector)s?", re.I)
_MAX_ARRAYS_PER_VIDEO = 8
_CHUNK_BYTES = 2**24
_PARQUET_ROWS = 1024
_MAX_VALUE = np.finfo(np.float32).max
_MAX_DEPTH = 3  # of directories, as in MediaEval/dev-set/features/C3D


@dataclass(frozen=True)
class FeatureSource:
    """A file or directory that holds one feature, and the default name of its set."""

    name: str
    location: Location
    read: Callable[[], Iterator[VideoFeatures]]


def find_feature_sources(
    locations: Sequence[Location], name: str | None, video: str, extension: str | None
) -> list[FeatureSource]:
    """Find the features in `locations`, which are files or directories.

    Args:
        name: The requested set name. It also selects the array of per-video npz files that have several.
        video: The column or array of video ids.
        extension: Appended to an id that comes from a file name. None gives MediaEval's ids ".webm".

    Raises:
        InputError: A location does not exist or holds no features.
    """
    imports = []
    array_files: dict[Location, list[Location]] = defaultdict(list)  # by the directory that ids start at
    for root in locations:
        if not root.exists():
            raise InputError(f"There is no file or directory {root}. Check the path.")
        is_directory = root.is_directory()
        sources = list(_list_sources(root) if is_directory else [(root, None)])
        if not sources and (layout := LAYOUTS.get((name or "").lower())):
            sources = [(root, layout)]
        if not sources or not (is_directory or root.suffix in (".parquet", ".npz", ".npy")):
            raise InputError(
                f"{root} holds no features. Give .parquet, .npz or .npy files, or directories named "
                f"{', '.join(layout.name for layout in LAYOUTS.values())}."
            )
        for source, layout in sources:
            if layout:
                read = partial(_read_mediaeval, source, layout, ".webm" if extension is None else extension)
                imports.append(FeatureSource(layout.name, source, read))
            elif source.suffix == ".parquet":
                imports.append(FeatureSource(source.name[:-8], source, partial(_read_parquet, source, video)))
            else:
                array_files[root if is_directory else root.parent].append(source)
    for directory, files in array_files.items():
        video_files = _find_video_files(files, video)
        imports += [
            FeatureSource(file.name[:-4], file, partial(_read_npz, file, video))
            for file in files
            if file not in video_files
        ]
        # An unrequested .npy file beside a whole set is auxiliary data, such as mean.npy.
        set_directories = {source.location.parent for source in imports if source.location not in array_files}
        auxiliary_files = {file for file in files if file.suffix == ".npy" and file.parent in set_directories}
        if auxiliary_files := auxiliary_files.difference(locations):
            log_message(f"Skipped {len(auxiliary_files):,} .npy files beside feature sets in {directory}.")
            video_files = {file: names for file, names in video_files.items() if file not in auxiliary_files}
        if video_files:
            read = partial(_read_video_files, directory, video_files, name, video, extension or "")
            imports.append(FeatureSource(directory.name, directory, read))
    return imports


def _list_sources(directory: Location, depth: int = 0) -> Iterator[tuple[Location, FeatureLayout | None]]:
    """Yield each feature file with None, and each MediaEval directory with its layout."""
    if depth > _MAX_DEPTH:
        return
    entries = [entry for entry in directory.list_entries() if not entry.base_name.startswith((".", "__"))]
    if (layout := LAYOUTS.get(directory.name.lower())) and any(entry.extension == "txt" for entry in entries):
        yield directory, layout
        return
    for entry in entries:
        child = directory / entry.base_name
        is_private = entry.base_name.startswith("_")  # but a video's id may start with "_"
        if not entry.is_file:
            if not is_private:
                yield from _list_sources(child, depth + 1)
        elif child.suffix in (".npy", ".npz") or (child.suffix == ".parquet" and not is_private):
            yield child, None


def _find_video_files(files: list[Location], video: str) -> dict[Location, tuple[str, ...]]:
    """Return the files that hold a single video, each with the names of its feature arrays.

    An npz file without ids holds one video if its array names are generic, equal its own stem, or recur in
    more files than there are names. Otherwise the names are video ids.
    """
    array_names: dict[Location, tuple[str, ...]] = {}
    for file in files:
        if file.suffix == ".npy":
            array_names[file] = ()
            continue
        with _open_npz(file) as arrays:
            arrays = {key: array for key, array in arrays.items() if array.shape and key not in _TIME_NAMES}
            if arrays and _is_keyed_by_name(arrays, video):
                array_names[file] = tuple(sorted(arrays))
    file_counts = Counter(array_names.values())
    return {
        file: names
        for file, names in array_names.items()
        if not any(map(is_media, names))
        and (
            file_counts[names] > len(names)
            or names == (file.name[:-4],)
            or (len(names) <= _MAX_ARRAYS_PER_VIDEO and any(map(_GENERIC_ARRAY_NAME.fullmatch, names)))
        )
    }


def _read_video_files(
    directory: Location, files: dict[Location, tuple[str, ...]], name: str | None, video: str, extension: str
) -> Iterator[VideoFeatures]:
    """Read one video per file. Unless the file stores its id, that is its path from `directory`."""
    files_by_id: dict[str, Location] = {}
    for file, array_names in files.items():
        stem = file.path.removeprefix(directory.path).lstrip("/")[:-4]
        video_id = stem if is_media(stem) else stem + extension
        seconds = None
        if array_names:
            with _open_npz(file) as arrays:
                array_name = name if name in array_names else array_names[0]
                if len(array_names) > 1 and name not in array_names:
                    raise InputError(
                        f"{file} has several arrays: {', '.join(array_names[:20])}. If it holds one video, "
                        "choose an array with --name. If it holds several, add an array named 'ids'."
                    )
                array = arrays[array_name].read()
                id_arrays = [arrays[key] for key in (video, *_ID_NAMES) if key in arrays]
                if id_arrays and id_arrays[0].dtype.kind in "SU":
                    video_id = id_arrays[0].read().astype(str).item().strip().replace("\\", "/")
                seconds = arrays["seconds"].read() if "seconds" in arrays else None
        else:
            with _translate_numpy_errors(file), file.open() as stream:
                array = npy.read_array(stream, allow_pickle=False)
        if (other_file := files_by_id.setdefault(video_id, file)) != file:
            raise InputError(f"{file} and {other_file} both have the id {video_id!r}. Move one of them out.")
        rows = _build_rows(file, video_id, array, seconds)
        if len(files) == 1 and len(rows.vectors) > 1:
            raise InputError(
                f"{file} has the shape {array.shape} and no ids, so its rows may be frames or videos. "
                "Save it with np.savez(path, ids=ids, features=array), with the video's id for each row."
            )
        yield rows


def _read_mediaeval(directory: Location, layout: FeatureLayout, extension: str) -> Iterator[VideoFeatures]:
    for stem, vector in read_feature_directory(directory, layout):
        yield _build_rows(directory, stem + extension, vector)


def _read_parquet(file: Location, video: str) -> Iterator[VideoFeatures]:
    """Read ids beside one list column, or beside one column per dimension. `seconds` is optional."""
    with file.open() as stream:
        try:
            parquet = pq.ParquetFile(stream, buffer_size=_CHUNK_BYTES, pre_buffer=False)
            schema = parquet.schema_arrow
            id_column = _find_id_name(file, schema.names, video)
            other_columns = id_column, "seconds", "__index_level_0__"
            columns = [name for name in schema.names if name not in other_columns]
            list_columns = [name for name in columns if hasattr(schema.field(name).type, "value_field")]
            if not columns or (len(list_columns) > 1 and "vector" not in list_columns):
                raise InputError(f"{file} needs one column of vectors. Name it 'vector'.")
            table = parquet.read([name for name in (id_column, "seconds") if name in schema.names])
            seconds = table["seconds"].to_numpy() if "seconds" in schema.names else None
            columns = ["vector"] if "vector" in list_columns else list_columns or columns
            batches = parquet.iter_batches(_PARQUET_ROWS, columns=columns)
            matrices = (_convert_batch(file, batch) for batch in batches)
            yield from _group_by_id(file, table[id_column].to_pylist(), matrices, seconds)
        except pa.ArrowInvalid as error:
            raise InputError(f"{file} is not a Parquet file: {error}") from error


def _convert_batch(file: Location, batch: pa.RecordBatch) -> NDArray[Any]:
    first = batch.column(0)
    if not hasattr(first.type, "value_field"):
        return np.column_stack([column.to_numpy(zero_copy_only=False) for column in batch.columns])
    if first.null_count or len(pc.unique(pc.list_value_length(first))) > 1:
        raise InputError(f"The vectors in {file} differ in length, or some are empty. Give each one length.")
    return pc.list_flatten(first).to_numpy(zero_copy_only=False).reshape(len(batch), -1)


def _read_npz(file: Location, video: str) -> Iterator[VideoFeatures]:
    """Read an array of ids beside one of vectors, or one array per video under its id."""
    with _open_npz(file) as arrays:
        if _is_keyed_by_name(arrays, video):
            yield from (_build_rows(file, video_id, array.read()) for video_id, array in arrays.items())
            return
        ids = arrays.pop(_find_id_name(file, arrays, video)).read().astype(str).ravel().tolist()
        matrices = [array for array in arrays.values() if len(array.shape) > 1]
        if len(matrices) != 1 or matrices[0].shape[0] != len(ids):
            raise InputError(
                f"{file} needs one array of vectors, with a row for each of its {len(ids):,} ids."
            )
        seconds = arrays["seconds"].read() if "seconds" in arrays else None
        yield from _group_by_id(file, ids, matrices[0].read_chunks(), seconds)


def _is_keyed_by_name(arrays: dict[str, _NpzArray], video: str) -> bool:
    """Return whether none of `arrays` can be an array of ids."""
    is_numeric = all(array.dtype.kind in "fiub" for array in arrays.values())
    return is_numeric and arrays.keys().isdisjoint((video, *_ID_NAMES))


@contextmanager
def _open_npz(file: Location) -> Iterator[dict[str, _NpzArray]]:
    with _translate_numpy_errors(file), file.open() as stream, zipfile.ZipFile(stream) as archive:
        yield {name.removesuffix(".npy"): _NpzArray(archive, name) for name in archive.namelist()}


@contextmanager
def _translate_numpy_errors(file: Location) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot read {file}. It must be a NumPy file without pickled objects, and any ids must be "
            "np.array(ids, dtype=str)."
        ) from error


class _NpzArray:
    """One array of an npz file, read on demand."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._open = partial(archive.open, name)
        with self._open() as member:
            is_first_version = npy.read_magic(member) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            self.shape, self._is_column_major, self.dtype = read_header(member)
            self._data_offset = member.tell()

    def read(self) -> NDArray[Any]:
        with self._open() as member:
            return npy.read_array(member, allow_pickle=False)

    def read_chunks(self) -> Iterator[NDArray[Any]]:
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        if self._is_column_major or not row_bytes:
            yield self.read()
            return
        with self._open() as member:
            member.read(self._data_offset)
            while data := member.read(row_bytes * (1 + _CHUNK_BYTES // row_bytes)):
                yield np.frombuffer(data, self.dtype).reshape(-1, *self.shape[1:])


def _find_id_name(file: Location, names: Iterable[str], video: str) -> str:
    if matches := [name for key in (video, *_ID_NAMES) for name in names if name.lower() == key.lower()]:
        return matches[0]
    raise InputError(
        f"{file} has no ids under {video!r}. Name them with --video: {', '.join(list(names)[:20])}."
    )


def _group_by_id(
    file: Location, ids: list[Any], chunks: Iterable[NDArray[Any]], seconds: NDArray[Any] | None
) -> Iterator[VideoFeatures]:
    """Yield each video once its last row is read. Several rows with one id are that video's frames."""
    for row, video_id in enumerate(ids):
        if video_id is None or not str(video_id).strip():
            raise InputError(f"{file}, row {row + 1} has no id. Name the video, or delete the row.")
    video_ids = [str(video_id).strip().replace("\\", "/") for video_id in ids]
    last_rows = {video_id: row for row, video_id in enumerate(video_ids)}
    pending_frames: dict[str, dict[int, NDArray[Any]]] = defaultdict(dict)
    for row, (video_id, array) in enumerate(zip(video_ids, chain.from_iterable(chunks), strict=True)):
        pending_frames[video_id][row] = _reshape_to_frames(file, video_id, array)
        if row == last_rows[video_id]:
            frames = pending_frames.pop(video_id)
            frame_seconds = None if seconds is None else seconds[list(frames)]
            yield _validate_rows(file, video_id, np.concatenate(list(frames.values())), frame_seconds)


def _reshape_to_frames(source: Location, video_id: str, array: NDArray[Any]) -> NDArray[Any]:
    """Return `array` as (frames, width), without its axes of length 1.

    Two remaining axes are frames and width if the width is the last axis, or if they precede pooled spatial
    axes, as in (frames, width, 1, 1). A column, (n, 1), may be n frames or one vector.
    """
    if array.ndim == 0 or not array.size:
        raise InputError(f"{source}: {video_id} has the shape {array.shape}, which holds no vector.")
    axes = [axis for axis, length in enumerate(array.shape) if length > 1]
    is_vector = len(axes) <= 1 and (array.ndim, axes) != (2, [0])
    is_sequence = len(axes) == 2 and (axes[1] == array.ndim - 1 or (axes[1] == 1 and array.ndim > 3))
    if not (is_vector or is_sequence):
        raise InputError(
            f"{source}: {video_id} has the shape {array.shape}, whose feature axis is ambiguous. "
            "Save each video as (width,) or (frames, width)."
        )
    return array.reshape(array.shape[axes[0]] if is_sequence else 1, -1)


def _build_rows(
    source: Location, video_id: str, array: NDArray[Any], seconds: NDArray[Any] | None = None
) -> VideoFeatures:
    return _validate_rows(source, video_id, _reshape_to_frames(source, video_id, array), seconds)


def _validate_rows(
    source: Location, video_id: str, vectors: NDArray[Any], seconds: NDArray[Any] | None
) -> VideoFeatures:
    """Check `vectors`, shaped (frames, width), and sort them by `seconds`."""
    if vectors.shape[1] > MAX_WIDTH:
        raise InputError(f"{source}: the vector of {video_id} must have at most {MAX_WIDTH:,} numbers.")
    if vectors.dtype.kind not in "fiub" or not np.abs(vectors).max() <= _MAX_VALUE:
        raise InputError(
            f"{source}: the vector of {video_id} holds text, NaN or infinity. Correct or remove it."
        )
    vectors = vectors.astype(np.float32, copy=False)
    if seconds is None:
        return VideoFeatures(VideoFile(video_id), np.zeros(len(vectors)), vectors)
    timestamps = np.resize(seconds.astype(np.float64), len(vectors))
    order = np.argsort(timestamps, kind="stable")
    return VideoFeatures(VideoFile(video_id), timestamps[order], vectors[order])
