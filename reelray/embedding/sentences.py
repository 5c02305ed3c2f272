"""Sentence vectors of a catalog's texts, cached so that each text is encoded once."""

import threading
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from cluster.session import select_driver_device
from footage.digest import compute_digest
from footage.encoders.backbones import find_backbone
from footage.encoders.names import Precision
from footage.encoders.text import TextEncoder, split_sentences
from footage.features import writing
from footage.features.shards import VideoFeatures
from footage.features.spec import FeatureSpec
from footage.features.store import FeatureSet
from footage.io.inventory import VideoFile
from footage.io.storage import Location
from footage.progress import show_progress

_cache_lock = threading.Lock()
_BATCH_TEXTS = 8192
_MIN_INT8_SENTENCES = 500  # with fewer, int8's startup costs more time than it saves


def get_text_encoder(backbone: str, device: str) -> TextEncoder:
    """Return a cached encoder, since loading one is far slower than a search. Thread-safe."""
    with _cache_lock:
        return _load_encoder(backbone, device)


@lru_cache(maxsize=3)
def _load_encoder(backbone: str, device: str) -> TextEncoder:
    return TextEncoder(backbone, device=select_driver_device(device))


def update_sentence_cache(
    texts: Sequence[str], backbone: str, device: str, cache: Location, precision: Precision = "bfloat16"
) -> FeatureSet:
    """Make `cache` hold exactly the non-blank `texts`: a row per sentence, under `compute_digest(text)`."""
    model = find_backbone(backbone)
    spec = FeatureSpec(model.name, compute_digest(model.weights, model.revision), revision=model.revision)
    store = writing.open_cache(cache / spec.key, spec)
    by_key = {compute_digest(text): text for text in texts if text.strip()}
    if missing := [(key, split_sentences(text) or [""]) for key, text in by_key.items() if key not in store]:
        sentence_count = sum(len(parts) for _, parts in missing)
        if precision in ("auto", "int8"):
            precision = "auto" if sentence_count >= _MIN_INT8_SENTENCES else "bfloat16"
        encoder = TextEncoder(model.pinned_name, device=select_driver_device(device), precision=precision)
        with show_progress("Reading texts", sentence_count, "sentences") as advance:
            for start in range(0, len(missing), _BATCH_TEXTS):
                keys, parts = zip(*missing[start : start + _BATCH_TEXTS], strict=True)
                vectors = encoder.encode([sentence for part in parts for sentence in part], advance)
                by_text = zip(keys, np.split(vectors, np.cumsum(list(map(len, parts)))[:-1]), strict=True)
                entries = (VideoFeatures(VideoFile(key), np.zeros(len(rows)), rows) for key, rows in by_text)
                store = writing.add_videos(store, entries)
    return writing.compact_shards(store, drop=set(store.ids) - set(by_key))
