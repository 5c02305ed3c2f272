"""The saved model of `train`: `model.json` describes it, and `model.safetensors` holds its arrays."""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from footage.encoders.text import split_sentences
from footage.errors import InputError
from footage.features.store import FeatureSet, PackedFrames
from footage.io.arrays import add_prefix, pack_arrays, select_prefix, unpack_arrays
from linear.change import CHANGE_FEATURES, compute_change_features
from linear.heads import Head
from linear.interface import APPEARANCE, NETWORK, serialize_estimators
from linear.pooling import compute_mean_directions, compute_segment_means
from reelray.embedding.sentences import get_text_encoder
from reelray.workspace.models import SavedModel
from semnet.config import Architecture
from semnet.space import EmbeddingSpace

EMBEDDINGS_FILE = "embeddings.safetensors"  # of the training videos, by the version of their features
_ARRAYS_FILE = "model.safetensors"


@dataclass(frozen=True)
class SemanticModel:
    space: EmbeddingSpace | None = None  # None without text; the heads then read each video's mean frame
    text_backbone: str | None = None  # encodes sentences for `space`, unless that has a vocabulary
    heads: Sequence[Head] = ()
    network: EmbeddingSpace | None = None  # trained on the heads' targets, if any head blends it in

    def compute_features(self, frames: PackedFrames, names: Collection[str]) -> dict[str, np.ndarray]:
        """Return at least the features in `names`, each of shape (videos, width)."""
        videos = frames.vectors, frames.offsets
        arrays = compute_change_features(*videos) if set(names) & set(CHANGE_FEATURES) else {}
        if APPEARANCE in names:
            arrays[APPEARANCE] = (self.space.embed_videos if self.space else compute_segment_means)(*videos)
            if self.space and self.space.is_joint:  # whitening removes class signal, so add the raw mean
                arrays[APPEARANCE] = np.hstack([arrays[APPEARANCE], compute_mean_directions(*videos)])
        if self.network and NETWORK in names:
            arrays[NETWORK] = self.network.predict_outputs(*videos)
        return arrays

    def embed_videos(self, features: FeatureSet, ids: Sequence[str]) -> np.ndarray:
        """Return a unit row for each of `ids`."""
        assert self.space
        batches = features.iter_batches(ids)
        return np.concatenate([self.space.embed_videos(batch.vectors, batch.offsets) for batch in batches])

    def embed_texts(self, texts: Sequence[str], device: str) -> np.ndarray:
        """Return a unit row for each text, or zeros if the vocabulary has none of its words."""
        assert self.space
        if self.space.has_vocabulary:
            return self.space.embed_texts(texts)
        return self.space.project_vectors("text", self.encode_pooled_texts(texts, device))

    def encode_pooled_texts(self, texts: Sequence[str], device: str) -> np.ndarray:
        """Return each text's mean sentence direction. Raises InputError without a text backbone."""
        if self.text_backbone is None:
            raise InputError(
                "These features have no text encoder. Train with --text, or use the default backbone."
            )
        parts = [split_sentences(text) or [""] for text in texts]
        sentences = [sentence for part in parts for sentence in part]
        vectors = get_text_encoder(self.text_backbone, device).encode(sentences)
        return compute_mean_directions(vectors, np.cumsum([0, *map(len, parts)]))

    def serialize(self) -> dict[str, bytes]:
        heads, arrays = serialize_estimators(self.heads, "heads.")
        metadata: dict[str, Any] = {"heads": heads, "embedding": None}
        if self.space and self.space.architecture:
            arrays |= self.space.arrays
            metadata["embedding"] = {
                "architecture": asdict(self.space.architecture),
                "text_backbone": self.text_backbone,
                "vocabulary": self.space.vocabulary,
            }
        if self.network and self.network.architecture:
            metadata["network"] = asdict(self.network.architecture)
            arrays |= add_prefix("targets", self.network.arrays)
        description = json.dumps(metadata, indent=2, ensure_ascii=False)
        return {_ARRAYS_FILE: pack_arrays(arrays), "model.json": description.encode()}

    @classmethod
    def load(cls, saved: SavedModel) -> Self:
        """Load the model with the heads of the targets that `saved` still serves."""
        metadata = saved.read_json("model.json")
        arrays, _ = unpack_arrays(saved.read_bytes(_ARRAYS_FILE), saved.directory / _ARRAYS_FILE)
        heads = [
            Head.from_state_dict(head, select_prefix(f"heads.{index}", arrays))
            for index, head in enumerate(metadata["heads"])
            if saved.has_target("class", head["name"])
        ]
        network = None
        if "network" in metadata:
            architecture = Architecture.from_dict(metadata["network"])
            network = EmbeddingSpace(architecture, (), select_prefix("targets", arrays))
        if not (embedding := metadata["embedding"]):
            return cls(None, None, heads, network)
        architecture = Architecture.from_dict(embedding["architecture"])
        space = EmbeddingSpace(architecture, embedding["vocabulary"], arrays)
        return cls(space, embedding["text_backbone"], heads, network)


def read_mean_directions(features: FeatureSet, ids: Sequence[str]) -> np.ndarray:
    """Return the mean direction of each video's frames, (videos, width)."""
    return np.concatenate([compute_mean_directions(b.vectors, b.offsets) for b in features.iter_batches(ids)])
