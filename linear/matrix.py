"""The type of a feature matrix: dense, or sparse for word counts."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy import sparse

type Matrix = np.ndarray | sparse.csr_array


def to_dense(X: Matrix) -> np.ndarray:
    return X if isinstance(X, np.ndarray) else X.toarray()
