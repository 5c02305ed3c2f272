"""Vector tables for maximum inner product search: exact, or quantized with FAISS."""

import os
import sys
import weakref
from typing import Any, NamedTuple, Protocol

import numpy as np

from footage.errors import DamagedFileError
from footage.io.arrays import Arrays
from footage.io.storage import Location

# On macOS, faiss-cpu and torch each bundle an OpenMP runtime, and loading both aborts the process.
USE_FAISS = sys.platform != "darwin"
_SCAN_BATCH_ROWS = 4096
_MAX_SAMPLE_ROWS = 20_000
_QUERY_RESIDUAL = 0.1  # the squared norm of a query's component that the sample queries do not explain


class ScoredRows(NamedTuple):
    rows: np.ndarray
    scores: np.ndarray


class VectorTable(Protocol):
    def find_top_rows(self, query: np.ndarray, count: int, mask: np.ndarray | None) -> ScoredRows:
        """Return the top `count` rows where `mask` is true, unordered. Their scores may be estimates."""

    def rescore_rows(self, query: np.ndarray, candidates: ScoredRows) -> ScoredRows: ...

    def score_rows(self, query: np.ndarray, rows: range) -> np.ndarray: ...

    def read_row(self, index: int) -> np.ndarray: ...


class ExactTable:
    def __init__(self, vectors: np.ndarray) -> None:
        self._vectors = vectors

    def find_top_rows(self, query: np.ndarray, count: int, mask: np.ndarray | None) -> ScoredRows:
        return _select_top(self._vectors @ query, count, mask)

    def rescore_rows(self, query: np.ndarray, candidates: ScoredRows) -> ScoredRows:
        return candidates

    def score_rows(self, query: np.ndarray, rows: range) -> np.ndarray:
        return self._vectors[rows.start : rows.stop] @ query

    def read_row(self, index: int) -> np.ndarray:
        return self._vectors[index]


class QuantizedTable:
    """RaBitQ codes of one bit per dimension select candidates, which are rescored from a float16 file.

    Every code is scanned. Text queries are out of distribution for image vectors, so a cluster or graph
    index would have low recall. Without FAISS, the whole float16 file is scanned instead.

    Raises `DamagedFileError` if the installed FAISS cannot read the codes.
    """

    def __init__(self, arrays: Arrays, file: Location) -> None:
        self._codes: Any = None
        if USE_FAISS:
            import faiss

            # These errors mean that the table was written without FAISS, or by a newer release.
            with file.translate_parse_errors((KeyError, RuntimeError)):
                self._codes = faiss.deserialize_index(arrays["codes"])
        self._query_map = arrays["query_map"]
        self._checksums = arrays["sums"]
        self._file = file
        self._row_bytes = 2 * len(self._query_map)
        self._descriptor = os.open(file.path, os.O_RDONLY)  # stays readable if the file is deleted
        if sys.platform == "linux":
            os.posix_fadvise(self._descriptor, 0, 0, os.POSIX_FADV_RANDOM)
        weakref.finalize(self, os.close, self._descriptor)

    def find_top_rows(self, query: np.ndarray, count: int, mask: np.ndarray | None) -> ScoredRows:
        fraction = 1 if mask is None else mask.mean()
        if mask is not None and mask.sum() * fraction <= count:
            return self.rescore_rows(query, ScoredRows(np.flatnonzero(mask), np.empty(0)))
        if self._codes is None:
            all_rows = range(len(self._checksums))
            batches = (all_rows[i : i + _SCAN_BATCH_ROWS] for i in all_rows[::_SCAN_BATCH_ROWS])
            scores = np.concatenate([self.score_rows(query, rows) for rows in batches])
            return _select_top(scores, count, mask)
        (estimates,), (rows,) = self._codes.search((query @ self._query_map)[None], int(count / fraction))
        is_valid = rows >= 0 if mask is None else (rows >= 0) & mask[rows]
        return ScoredRows(rows[is_valid], estimates[is_valid])

    def rescore_rows(self, query: np.ndarray, candidates: ScoredRows) -> ScoredRows:
        offsets = (candidates.rows * self._row_bytes).tolist()
        if sys.platform == "linux":  # prefetch uncached rows concurrently
            for offset in offsets:
                os.posix_fadvise(self._descriptor, offset, self._row_bytes, os.POSIX_FADV_WILLNEED)
        data = b"".join([os.pread(self._descriptor, self._row_bytes, offset) for offset in offsets])
        return ScoredRows(candidates.rows, self._decode_rows(data, candidates.rows) @ query)

    def score_rows(self, query: np.ndarray, rows: range) -> np.ndarray:
        return self._read_rows(rows) @ query

    def read_row(self, index: int) -> np.ndarray:
        return self._read_rows(range(index, index + 1))[0]

    def _read_rows(self, rows: range) -> np.ndarray:
        data = os.pread(self._descriptor, len(rows) * self._row_bytes, rows.start * self._row_bytes)
        return self._decode_rows(data, np.arange(rows.start, rows.stop))

    def _decode_rows(self, data: bytes, rows: np.ndarray) -> np.ndarray:
        """Verify that `data` holds the vectors of `rows`, and return them as float32."""
        if len(data) == len(rows) * self._row_bytes:
            vectors = np.frombuffer(data, np.float16).reshape(len(rows), len(self._query_map))
            if np.array_equal(_compute_checksums(vectors), self._checksums[rows]):
                return vectors.astype(np.float32)
        raise DamagedFileError(self._file)


def save_table(
    vectors: np.ndarray, file: Location, *, is_exact: bool, queries: np.ndarray | None = None
) -> Arrays:
    """Return the arrays for `open_table`. A quantized table writes `file` and fits its codes to `queries`."""
    if is_exact:
        return {"vectors": vectors}
    float16_vectors = vectors.astype(np.float16)
    file.write_bytes(float16_vectors.data.cast("B"))
    row_map, query_map = _fit_linear_maps(vectors, queries)
    arrays = {"query_map": query_map, "sums": _compute_checksums(float16_vectors)}
    if USE_FAISS:
        import faiss

        mapped_vectors = vectors @ row_map
        codes = faiss.IndexRaBitQFastScan(vectors.shape[1], faiss.METRIC_INNER_PRODUCT)
        codes.train(mapped_vectors)
        codes.add(mapped_vectors)
        arrays["codes"] = faiss.serialize_index(codes)
    return arrays


def open_table(arrays: Arrays, file: Location) -> VectorTable:
    return ExactTable(arrays["vectors"]) if "vectors" in arrays else QuantizedTable(arrays, file)


def _select_top(scores: np.ndarray, count: int, mask: np.ndarray | None) -> ScoredRows:
    """Return the `count` highest of `scores` where `mask` is true, unordered."""
    rows = np.arange(len(scores)) if mask is None else np.flatnonzero(mask)
    if len(rows) > count:
        rows = rows[np.argpartition(-scores[rows], count)[:count]]
    return ScoredRows(rows, scores[rows])


def _fit_linear_maps(vectors: np.ndarray, queries: np.ndarray | None) -> list[np.ndarray]:
    """Return (width, width) maps for `vectors` and for `queries` that preserve their dot products.

    A code's error grows with the row's distance from the mean times the query's norm. That product is
    minimal when both have the same second moments. A random rotation then equalizes the dimensions.
    """
    width = vectors.shape[1]
    sample = vectors[:: len(vectors) // _MAX_SAMPLE_ROWS + 1].astype(np.float64)
    covariance = np.cov(sample, rowvar=False)
    covariance += (1e-3 * np.trace(covariance) + 1e-9) / width * np.eye(width)
    query_sample = sample if queries is None else queries
    second_moment = query_sample.T @ query_sample / len(query_sample)
    second_moment = second_moment + _QUERY_RESIDUAL / width * np.eye(width)  # promotes to float64
    root, inverse_root = _raise_to_power(covariance, 0.5), _raise_to_power(covariance, -0.5)
    metric = inverse_root @ _raise_to_power(root @ second_moment @ root, 0.5) @ inverse_root
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((width, width)))[0]
    return [(_raise_to_power(metric, exponent) @ rotation).astype(np.float32) for exponent in (0.5, -0.5)]


def _raise_to_power(symmetric_matrix: np.ndarray, exponent: float) -> np.ndarray:
    eigenvalues, eigenvectors = np.linalg.eigh(symmetric_matrix)
    return eigenvectors * eigenvalues.clip(1e-15 * eigenvalues.max()) ** exponent @ eigenvectors.T


def _compute_checksums(float16_vectors: np.ndarray) -> np.ndarray:
    return float16_vectors.view(np.uint16).sum(axis=1, dtype=np.uint16)
