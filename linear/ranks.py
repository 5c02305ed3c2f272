"""Spearman's rank correlation, for many predictions of one score at a time."""

import numpy as np


def compute_spearman(predictions: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Correlate each row of `predictions` (k, n) with `scores` (n,). A constant side gives 0."""
    from scipy.stats import rankdata  # `status` and most predictions need no SciPy

    predicted, true = (rankdata(values, axis=-1) - (len(scores) + 1) / 2 for values in (predictions, scores))
    norms = np.linalg.norm(predicted, axis=-1) * np.linalg.norm(true)
    return np.nan_to_num(predicted @ true / np.where(norms > 0, norms, 1))
