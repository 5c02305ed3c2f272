"""Hubness correction and retrieval ranks for dot-product search."""

import numpy as np

_BLOCK_CELLS = 2**24
_MIN_BANK_SIZE, _MAX_BANK_SIZE = 200, 2000  # with fewer texts, a bank is mostly noise
_NEIGHBOR_COUNT = 10
_BANK_WEIGHT = 0.6


def sample_text_bank(texts: np.ndarray) -> np.ndarray | None:
    """Return a strided sample of the training embeddings `texts`, as a proxy for future queries."""
    return texts[:: -(-len(texts) // _MAX_BANK_SIZE)] if len(texts) >= _MIN_BANK_SIZE else None


def compute_hub_penalties(videos: np.ndarray, bank: np.ndarray) -> np.ndarray:
    """Return the amount to subtract from each video's scores, so that one near many texts ranks lower."""
    penalties = np.empty(len(videos), np.float32)
    block_rows = _BLOCK_CELLS // len(bank)
    for start in range(0, len(videos), block_rows):
        scores = np.partition(videos[start : start + block_rows] @ bank.T, -_NEIGHBOR_COUNT, axis=1)
        penalties[start : start + block_rows] = _BANK_WEIGHT * scores[:, -_NEIGHBOR_COUNT:].mean(axis=1)
    return penalties


def compute_ranks(queries: np.ndarray, gallery: np.ndarray, text_ids: np.ndarray) -> np.ndarray:
    """Return the 1-based rank of each query's best match by dot product. Ties take the worst rank.

    Query i matches every gallery item that has its `text_ids[i]`.
    """
    best_ranks = np.empty(len(queries), dtype=np.int64)
    block_rows = max(1, _BLOCK_CELLS // len(gallery))
    for start in range(0, len(queries), block_rows):
        rows = slice(start, start + block_rows)
        scores, matches = queries[rows] @ gallery.T, text_ids[rows, None] == text_ids
        best = scores.max(axis=1, where=matches, initial=-np.inf, keepdims=True)
        best_ranks[rows] = 1 + (~(scores < best) & ~matches).sum(axis=1)
    return best_ranks
