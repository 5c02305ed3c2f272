"""The embedding space of videos, frames and texts. torch is imported only if the network must run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from footage.io.arrays import add_prefix, select_prefix
from linear.pooling import compute_mean_directions, normalize_rows
from semnet.config import Architecture

if TYPE_CHECKING:
    from semnet.embedder import Embedder


@dataclass(frozen=True)
class EmbeddingSpace:
    """A trained SemNet's space or, with no `architecture`, the backbone's, which mean-pools frames."""

    architecture: Architecture | None = None
    vocabulary: Sequence[str] = ()
    # `network.*` is the model. The default variant adds the linear maps `text.*` and `frame.*`, each a
    # `centre` and a `matrix`, which are all that a search needs.
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_weights(
        cls, architecture: Architecture, weights: Mapping[str, np.ndarray], vocabulary: Sequence[str]
    ) -> Self:
        from semnet.anchor import Anchor

        arrays = add_prefix("network", weights)
        network = cls(architecture, vocabulary, arrays).network
        if isinstance(network.text, Anchor):
            for modality, anchor in {"text": network.text, "frame": network.video.anchor}.items():
                arrays[f"{modality}.centre"] = anchor.centre.float().numpy()
                arrays[f"{modality}.matrix"] = anchor.compute_matrix().float().numpy()
        return cls(architecture, vocabulary, arrays)

    @cached_property
    def network(self) -> Embedder:
        from semnet.embedder import Embedder

        assert self.architecture
        return Embedder.from_state_dict(self.architecture, select_prefix("network", self.arrays))

    @property
    def text_bank(self) -> np.ndarray | None:
        """The embeddings from `semnet.retrieval.sample_text_bank`."""
        return self.arrays.get("text.bank")

    def with_text_bank(self, bank: np.ndarray | None) -> Self:
        return self if bank is None else replace(self, arrays={**self.arrays, "text.bank": bank})

    @property
    def has_vocabulary(self) -> bool:
        """Whether the model encodes texts from its own vocabulary, as the paper's variants do."""
        return self.architecture is not None and not self.architecture.is_pretrained

    @property
    def is_joint(self) -> bool:
        """Whether the model's backbone encodes both frames and texts."""
        return self.architecture is not None and self.architecture.joint

    def embed_videos(self, frames: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return one embedding per video. Video i is `frames[offsets[i]:offsets[i + 1]]`."""
        if self.architecture is None:
            return compute_mean_directions(frames, offsets)
        from semnet.sequences import Sequences

        return self.network.embed_videos(Sequences.from_offsets(frames, offsets)).float().numpy()

    def predict_outputs(self, frames: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return the (videos, outputs) predictions of a network trained on labels and ratings."""
        from semnet.sequences import Sequences

        return self.network.predict(Sequences.from_offsets(frames, offsets)).float().numpy()

    def embed_frames(self, frames: np.ndarray) -> np.ndarray:
        """Return one embedding per row of `frames`."""
        if self.has_vocabulary:
            return self.embed_videos(frames.copy(), np.arange(len(frames) + 1))
        return self.project_vectors("frame", normalize_rows(frames))

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return L2-normalized embeddings of `texts`. A text with no word in the vocabulary gives zeros."""
        from semnet.plot_encoder import tokenize_texts

        return self.network.embed_texts(tokenize_texts(texts, self.vocabulary)).float().numpy()

    def project_vectors(self, modality: Literal["frame", "text"], pooled: np.ndarray) -> np.ndarray:
        """Map the `pooled` pretrained vectors of one `modality` into this space."""
        if self.architecture is None:
            return pooled
        centered = pooled - self.arrays[f"{modality}.centre"]
        return normalize_rows(centered @ self.arrays[f"{modality}.matrix"])
