"""The paper's three models, and the default for labels and ratings, composed from the same parts."""

from typing import Any, NamedTuple, override

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from semnet.anchor import Anchor, pool_vectors
from semnet.change import FEATURE_DROPOUT, ChangeLayer
from semnet.config import Architecture
from semnet.descriptors import DescriptorLearner
from semnet.distributed import SINGLE_WORKER, WorkerGroup
from semnet.memory import Memory, MemoryRead
from semnet.normalization import FrameNorm
from semnet.segments import average_segments, select_middle_frames
from semnet.sequences import Sequences
from semnet.temporal import TemporalStack

_CORRECTION_GAIN = 0.015  # R_V is about ten times as long as the unit vector that it corrects
_MEAN_FRAME_GAIN = 0.06  # a linear layer on the wide mean frame overfits before the rest learns


class Encoding(NamedTuple):
    embedding: Tensor  # (videos, size)
    weights: Sequences | None = None  # r_t at each pooled step, if the model has descriptors
    memory_read: MemoryRead | None = None  # if it has a memory
    outputs: Tensor | None = None  # (videos, outputs): logits and standardized numbers


class VideoSemNet(nn.Module):
    """Embeds videos from their frame features. Like `pathlib.Path`, it instantiates a subclass.

    The default for search is one of the paper's models, learned as a correction to an `Anchor`.

    Args:
        architecture: The variant and its sizes, which select `SSM`, `SLM`, `SemNet` or `ChangeNet`.

    >>> model = VideoSemNet(Architecture(frame_size=2048, variant="paper")).eval()
    >>> model(torch.randn(2, 128, 2048), lengths=[128, 5]).shape
    torch.Size([2, 256])
    """

    memory: Memory | None

    def __new__(cls, architecture: Architecture | None = None) -> VideoSemNet:
        if cls is not VideoSemNet or architecture is None:
            return super().__new__(cls)
        if architecture.has_change_layer:
            return super().__new__(ChangeNet)
        if not architecture.has_descriptors:
            return super().__new__(SSM)
        return super().__new__(SemNet if architecture.has_memory else SLM)

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.norm = FrameNorm(architecture.frame_size)
        self.memory = None
        summary_size = self.build_layers(architecture)
        self.predict = nn.Linear(architecture.size, architecture.outputs) if architecture.outputs else None
        self.combine = nn.Linear(summary_size, architecture.size, bias=False)  # W_sv
        if architecture.is_pretrained:
            self.anchor = Anchor(architecture.frame_size, architecture.sentence_size, adapter=True)
            self.correction = nn.Parameter(torch.zeros(architecture.sentence_size, architecture.size))

    def build_layers(self, architecture: Architecture) -> int:
        """Create the layers between `norm` and `combine`, and return the input size of `combine`."""
        raise NotImplementedError

    def encode_segments(self, segments: Sequences, group: WorkerGroup, bfloat16: bool) -> Encoding:
        """Compute R_V from one feature vector for each temporal segment."""
        raise NotImplementedError

    def forward(self, frames: Any, lengths: Any = None) -> Tensor:
        """Return L2-normalized embeddings of shape (videos, size).

        Args:
            frames: Array or tensor of shape (videos, frames, frame_size).
            lengths: Number of frames that each video uses, from 1 to `frames.shape[1]`. By default, all.

        Raises:
            ValueError: If a shape or a length is out of range.
        """
        padded = torch.as_tensor(frames)
        counts = torch.as_tensor([padded.shape[1]] * len(padded) if lengths is None else lengths).cpu()
        has_valid_shape = padded.ndim == 3 and len(counts) == len(padded)
        if not (has_valid_shape and 1 <= counts.min() <= counts.max() <= padded.shape[1]):
            raise ValueError(
                f"frames is {tuple(padded.shape)}; it must be (videos, frames, features), "
                "and each video's length from 1 to the number of frames"
            )
        return self.encode(Sequences.from_padded(padded, counts).to(self.norm.mean)).embedding

    def encode(
        self,
        videos: Sequences,
        segments: Sequences | None = None,
        group: WorkerGroup = SINGLE_WORKER,
        *,
        bfloat16: bool = False,
    ) -> Encoding:
        """Encode `videos`. `segments` has one vector for each temporal segment; training samples its own."""
        if segments is None:
            reduce_segments = select_middle_frames if self.architecture.has_change_layer else average_segments
            segments = reduce_segments(videos, self.architecture)
        embedding, weights, memory_read, outputs = self.encode_segments(segments, group, bfloat16)
        if self.predict is not None:
            outputs = self.predict(embedding) + (0 if outputs is None else outputs)
        if self.architecture.is_pretrained:
            correction = F.linear(embedding, self.correction) * _CORRECTION_GAIN
            embedding = self.anchor(pool_vectors(videos)) + correction
        return Encoding(F.normalize(embedding), weights, memory_read, outputs)


class SSM(VideoSemNet):
    """The paper's baseline: a projection of the mean batch-normalized frame."""

    @override
    def build_layers(self, architecture: Architecture) -> int:
        self.dropout = nn.Dropout(architecture.dropout)
        return architecture.frame_size

    @override
    def encode_segments(self, segments: Sequences, group: WorkerGroup, bfloat16: bool) -> Encoding:
        mean_frame = self.norm.apply_affine(self.norm(segments, group).compute_means())
        return Encoding(self.combine(self.dropout(mean_frame)))


class SLM(VideoSemNet):
    """Temporal convolutions and the descriptor learner (equation 2): R_V = tanh(W_sv s)."""

    @override
    def build_layers(self, architecture: Architecture) -> int:
        self.temporal = TemporalStack(architecture.frame_size, architecture)
        self.learner = DescriptorLearner(architecture.size, architecture.descriptors)
        return architecture.size

    def summarize_segments(
        self, segments: Sequences, group: WorkerGroup, bfloat16: bool
    ) -> tuple[Tensor, Sequences]:
        """Return the summary s of each video, and the descriptor weights r_t."""
        frames = self.norm(segments, group, bfloat16=bfloat16)
        return self.learner(self.temporal(frames, self.norm, bfloat16=bfloat16))

    @override
    def encode_segments(self, segments: Sequences, group: WorkerGroup, bfloat16: bool) -> Encoding:
        summary, weights = self.summarize_segments(segments, group, bfloat16)
        return Encoding(self.combine(summary).tanh(), weights)


class SemNet(SLM):
    """SLM and the memory, which reads a vector v for the summary s: R_V = tanh(W_sv [s; v]) (equation 3)."""

    memory: Memory

    @override
    def build_layers(self, architecture: Architecture) -> int:
        summary_size = super().build_layers(architecture)
        self.memory = _build_memory(architecture)
        return summary_size + architecture.size

    @override
    def encode_segments(self, segments: Sequences, group: WorkerGroup, bfloat16: bool) -> Encoding:
        summary, weights = self.summarize_segments(segments, group, bfloat16)
        memory_read = self.memory(summary)
        embedding = self.combine(torch.cat([summary, memory_read.vector], dim=1)).tanh()
        return Encoding(embedding, weights, memory_read)


class ChangeNet(VideoSemNet):
    """The default for labels and ratings: SemNet's parts on the change between frames, and the mean frame.

    The descriptors and the memory can be left out, to measure what each adds.
    """

    @override
    def build_layers(self, architecture: Architecture) -> int:
        size = architecture.size
        self.change = ChangeLayer(architecture.frame_size, size)
        self.temporal = TemporalStack(size, architecture)
        self.learner = DescriptorLearner(size, architecture.descriptors) if architecture.descriptors else None
        self.memory = _build_memory(architecture) if architecture.has_memory else None
        self.predict_from_mean = nn.Linear(architecture.frame_size, architecture.outputs, bias=False)
        nn.init.zeros_(self.predict_from_mean.weight)
        return size * (1 + architecture.has_descriptors + architecture.has_memory)

    @override
    def encode_segments(self, segments: Sequences, group: WorkerGroup, bfloat16: bool) -> Encoding:
        frames = self.norm(segments, group)
        means = frames.compute_means()
        steps = self.temporal(self.change(frames, means))  # too narrow to gain from bfloat16
        summary, weights = self.learner(steps) if self.learner else (None, None)
        memory_read = self.memory(summary) if self.memory else None
        parts = summary, memory_read.vector if memory_read else None, steps.compute_means()
        embedding = self.combine(torch.cat([part for part in parts if part is not None], dim=1)).tanh()
        mean_frame = F.dropout(self.norm.apply_affine(means), FEATURE_DROPOUT, self.training)
        outputs = self.predict_from_mean(mean_frame) * _MEAN_FRAME_GAIN
        return Encoding(embedding, weights, memory_read, outputs)


def _build_memory(architecture: Architecture) -> Memory:
    sizes = architecture.size, architecture.memory_slots, architecture.reads, architecture.attention_size
    return Memory(*sizes)
