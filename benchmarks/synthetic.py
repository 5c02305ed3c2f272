"""Catalogs and workspaces of any size, with random vectors in place of 8 CLIP frames for each video."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import reelray
from benchmarks.corpus import create_scene
from footage.features.shards import VideoFeatures
from footage.features.writing import add_videos
from footage.io.inventory import VideoFile
from reelray.workspace.feature_sets import open_feature_set
from reelray.workspace.layout import Workspace

_VOCABULARY_SIZE, _WORDS_PER_SENTENCE = 10_000, 9


@cache
def _load_vocabulary() -> np.ndarray:
    """Return the whole words of CLIP's tokenizer, in descending order of frequency."""
    from open_clip import SimpleTokenizer

    words = (token.removesuffix("</w>") for token in SimpleTokenizer().encoder if token.endswith("</w>"))
    return np.array([word for word in words if len(word) > 1 and word.isascii() and word.isalpha()], object)


def generate_texts(count: int, sentence_count: int = 1) -> list[str]:
    """Generate `count` texts whose word frequencies follow Zipf's law."""
    ranks = _VOCABULARY_SIZE ** np.random.default_rng(0).random((count, sentence_count, _WORDS_PER_SENTENCE))
    return [". ".join(map(" ".join, text)) for text in _load_vocabulary()[ranks.astype(int)]]


def create_workspace(
    directory: Path, video_count: int, sentence_count: int = 1, class_count: int = 10
) -> tuple[Path, Path]:
    """Return the paths of a catalog with the columns `text`, `kind` and `score`, and of its workspace."""
    rng, ids = np.random.default_rng(0), [f"{i}.mp4" for i in range(video_count)]
    centers = rng.standard_normal((class_count, 512), np.float32)
    labels = rng.integers(class_count, size=video_count)
    reelray.extract(create_scene((320, 240), 8), workspace=directory / "ws", backbone="clip", segments=8)
    frames = (centers[label] / 4 + rng.standard_normal((8, 512), np.float32) for label in labels)
    files = (VideoFile(name, str(directory / name), fingerprint=name) for name in ids)
    rows = (VideoFeatures(file, np.arange(8.0), vectors) for file, vectors in zip(files, frames, strict=True))
    add_videos(open_feature_set(Workspace(directory / "ws"), "clip"), rows)
    texts = generate_texts(video_count, sentence_count)
    length_effects = [len(text) / 10 / sentence_count for text in texts]
    scores = centers[labels, 0] + rng.random(video_count) + length_effects
    table = pd.DataFrame({"video": ids, "text": texts, "kind": labels, "score": scores})
    table.to_csv(directory / "catalog.csv", index=False)
    return directory / "catalog.csv", directory / "ws"
