"""Synthetic CNN features and memorability scores."""

from pathlib import Path

import numpy as np
import pandas as pd

import reelray


def generate_features(row_count: int, column_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return non-negative unit rows with a power-law spectrum, and a score with R^2 of about 1/3 on them."""
    rng = np.random.default_rng(0)
    factor_count = min(column_count, 512)
    factors = rng.standard_normal((row_count, factor_count), np.float32)
    spectrum = np.arange(1, factor_count + 1, dtype=np.float32) ** -0.5
    mixing = spectrum[:, None] * rng.standard_normal((factor_count, column_count), np.float32)
    X = rng.standard_normal((row_count, column_count), np.float32)
    X += factors @ mixing
    np.maximum(X, 0, out=X)
    X /= np.sqrt(np.einsum("ij,ij->i", X, X))[:, None]
    signal = factors @ (spectrum * rng.standard_normal(factor_count))
    return X, 0.8 + 0.05 * signal / signal.std() + 0.065 * rng.standard_normal(row_count)


def create_score_workspace(directory: Path, row_count: int, column_count: int) -> tuple[Path, Path]:
    """Return the paths of a catalog with the column `memorability`, and of a workspace with its features."""
    X, y = generate_features(row_count, column_count)
    ids = np.arange(row_count).astype(str)
    np.savez(directory / "features.npz", video=ids, vector=X)
    pd.DataFrame({"video": ids, "memorability": y}).to_csv(directory / "catalog.csv", index=False)
    reelray.import_features(directory / "features.npz", workspace=directory / "ws")
    return directory / "catalog.csv", directory / "ws"
