"""Embeddings, for use from Python. They come from the trained model, or before training from the backbone."""

from collections.abc import Iterable

import numpy as np

from footage.io.storage import PathLike
from reelray.api import expose_command
from reelray.retrieval.searcher import open_searcher
from reelray.settings.base import DeviceSettings
from reelray.settings.extract import DecodeSettings
from reelray.workspace.dataset import read_catalog
from reelray.workspace.opening import open_workspace


@expose_command
def embed_videos(source: PathLike, *, workspace: PathLike, settings: DecodeSettings) -> np.ndarray:
    """Embed the videos of `source`, without adding them to the workspace.

    Returns:
        Unit vectors of shape (videos, width), in the order of `source`.

    Raises:
        InputError: A video cannot be decoded, or the workspace has no features.
    """
    return open_searcher(open_workspace(workspace)).embed_catalog(read_catalog(source, settings), settings)


@expose_command
def embed_texts(texts: str | Iterable[str], *, workspace: PathLike, settings: DeviceSettings) -> np.ndarray:
    """Embed `texts` in the space of `embed_videos`, where a dot product is a cosine similarity.

    Returns:
        Unit vectors of shape (texts, width), in order.

    Raises:
        InputError: The workspace has no features with a text encoder, and no text model.
    """
    searcher = open_searcher(open_workspace(workspace))
    return searcher.embed_texts([texts] if isinstance(texts, str) else list(texts), settings.device)
