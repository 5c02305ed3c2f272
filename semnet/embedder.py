"""The video and text encoders together, as they are trained and saved."""

from collections.abc import Iterator, Mapping
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from semnet.anchor import Anchor, pool_vectors
from semnet.config import Architecture
from semnet.distributed import WorkerGroup
from semnet.model import Encoding, VideoSemNet
from semnet.plot_encoder import PlotEncoder
from semnet.sequences import Sequences

# In float32, rounding that depends on the batch can change a memory read's slot, and so an embedding.
_INFERENCE_DTYPE = torch.float64
_CHUNK_STEPS = 2048


class Embedder(nn.Module):
    def __init__(self, architecture: Architecture, word_vectors: np.ndarray | None = None) -> None:
        super().__init__()
        self.architecture = architecture
        sentence_size = architecture.sentence_size
        self.size = sentence_size if architecture.is_pretrained else architecture.size
        self.video = VideoSemNet(architecture)
        self.text: Anchor | PlotEncoder | nn.Linear | None
        if architecture.outputs:  # texts only provide an auxiliary loss
            self.text = nn.Linear(sentence_size, self.size, bias=False) if sentence_size else None
        elif architecture.is_pretrained:
            self.text = Anchor(self.size, self.size, adapter=architecture.text_adapter)
        else:
            self.text = PlotEncoder(architecture.vocabulary_size, self.size, architecture.word_size)
            if word_vectors is not None:
                self.text.words.copy_(torch.tensor(word_vectors))

    @classmethod
    def from_state_dict(cls, architecture: Architecture, weights: Mapping[str, np.ndarray]) -> Self:
        """Load `weights` into a model for inference, without changing the global random state."""
        with torch.random.fork_rng(devices=[]):
            model = cls(architecture)
        model.load_state_dict(to_tensors(weights))
        return model.to(_INFERENCE_DTYPE).eval()

    def forward(
        self, segments: Sequences, texts: Sequences, group: WorkerGroup, bfloat16: bool
    ) -> tuple[Encoding, Tensor | None]:
        """Return the video encoding and the text embeddings of one training batch."""
        encoding = self.video.encode(segments, segments, group, bfloat16=bfloat16)
        if isinstance(self.text, nn.Linear):
            return encoding, self.text(pool_vectors(texts).nan_to_num())  # a video may have no text
        return encoding, self._encode_texts(texts) if self.text else None

    @torch.no_grad()
    def encode_videos(self, videos: Sequences, *, bfloat16: bool = False) -> Iterator[Encoding]:
        """Yield the encoding of each chunk of `videos`, computed from all their frames."""
        for chunk in videos.iter_chunks(_CHUNK_STEPS):
            yield self.video.encode(chunk.to(self.video.norm.mean), bfloat16=bfloat16)

    def embed_videos(self, videos: Sequences, *, bfloat16: bool = False) -> Tensor:
        """Return L2-normalized embeddings, shaped (videos, size)."""
        encodings = self.encode_videos(videos, bfloat16=bfloat16)
        return self._concatenate([encoding.embedding for encoding in encodings], self.size)

    def predict(self, videos: Sequences) -> Tensor:
        """Return logits and standardized numbers, shaped (videos, outputs)."""
        chunks = [encoding.outputs for encoding in self.encode_videos(videos) if encoding.outputs is not None]
        return self._concatenate(chunks, self.architecture.outputs)

    @torch.no_grad()
    def embed_texts(self, texts: Sequences) -> Tensor:
        chunks = (chunk.to(self.video.norm.mean) for chunk in texts.iter_chunks(16 * _CHUNK_STEPS))
        return self._concatenate([self._encode_texts(chunk) for chunk in chunks], self.size)

    def _encode_texts(self, texts: Sequences) -> Tensor:
        assert self.text
        return F.normalize(self.text(pool_vectors(texts) if isinstance(self.text, Anchor) else texts))

    def _concatenate(self, chunks: list[Tensor], column_count: int) -> Tensor:
        return torch.cat(chunks) if chunks else self.video.norm.mean.new_zeros(0, column_count)


def to_arrays(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.numpy(force=True).copy() for name, tensor in tensors.items()}


def to_tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}
