"""A model's architecture and training hyperparameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

Variant = Literal["ssm", "slm", "paper", "semnet"]
WriteRule = Literal["owned", "offset", "oldest"]  # see `Slots.choose_slots`


@dataclass(frozen=True)
class Architecture:
    """The layers and sizes of a `VideoSemNet` and its text encoder.

    Variant `ssm` projects the mean frame, `slm` adds convolutions and descriptors, and `paper` the memory.
    `semnet` starts from pretrained sentence vectors and the mean frame, and learns the paper's model as a
    correction. Its parts can be disabled with `descriptors=0`, `memory_slots=0` or `text_adapter=False`.

    With `outputs`, the model predicts labels and ratings. `semnet`'s convolutions then take the change
    between frames as input, and its last layer also takes their average and the mean frame.

    Raises:
        ValueError: If `size` is not a multiple of `len(widths)`, or if `joint` is set and `frame_size`
            differs from `sentence_size`.
    """

    frame_size: int  # length of a frame's feature vector
    variant: Variant = "semnet"
    size: int = 256  # hidden size: the paper's d
    widths: tuple[int, ...] = (1, 3, 5, 7)  # of the convolution kernels, in steps
    layers: int = 2
    descriptors: int = 32
    memory_slots: int = 256
    reads: int = 3  # memory reads per video
    attention_size: int = 32
    frames_per_segment: int = 2
    fewest_segments: int = 16  # a video with fewer frames has one segment per frame
    max_segments: int = 64
    unpooled_steps: int = 1  # a video with at most this many steps is not pooled
    dropout: float = 0.3
    outputs: int = 0  # classes and numbers, over all targets; 0 for a model that embeds for search

    sentence_size: int = 512
    joint: bool = False  # whether frame and sentence vectors share a space, as CLIP's do
    text_adapter: bool = True

    vocabulary_size: int = 0
    word_size: int | None = None  # of fixed word vectors; None learns them

    def __post_init__(self) -> None:
        if self.size % len(self.widths):
            raise ValueError(f"size is {self.size}; it must be a multiple of the {len(self.widths)} widths")
        if self.joint and self.frame_size != self.sentence_size:
            raise ValueError(
                f"joint needs frame_size {self.frame_size} == sentence_size {self.sentence_size}"
            )

    @classmethod
    def for_targets(cls, frame_size: int, variant: Variant, outputs: int, **sizes: Any) -> Self:
        """Return a predictor of `outputs` values. `semnet` is then narrower, and pools no short video."""
        defaults: dict[str, Any] = {"sentence_size": 0}  # no text encoder, unless `sizes` overrides it
        if variant == "semnet":
            defaults |= {"size": 64, "frames_per_segment": 1, "unpooled_steps": 8, "dropout": 0.1}
        return cls(frame_size, variant, outputs=outputs, **defaults | sizes)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """Load the fields in `saved`. A model saved without `fewest_segments` was trained with 4."""
        return cls(**{"fewest_segments": 4, **saved, "widths": tuple(saved["widths"])})

    @property
    def is_pretrained(self) -> bool:
        return self.variant == "semnet" and not self.outputs

    @property
    def has_change_layer(self) -> bool:
        return self.variant == "semnet" and self.outputs > 0

    @property
    def has_descriptors(self) -> bool:
        return self.variant != "ssm" and self.descriptors > 0

    @property
    def has_memory(self) -> bool:
        return self.has_descriptors and self.variant != "slm" and self.memory_slots > 0


@dataclass(frozen=True)
class Recipe:
    """Training hyperparameters. `patience` and `learning_rate` are scaled up for labels and ratings."""

    epochs: int = 60  # maximum
    patience: int = 6  # epochs without a better validation score before training stops
    batch_size: int = 128  # over all workers
    learning_rate: float = 1e-3
    margin: float = 0.2  # of the triplet loss, for the paper's variants
    temperature: float = 0.05  # of InfoNCE, for `semnet`
    write_rule: WriteRule | None = None  # by default `offset` for `paper`, and `owned` for `semnet`
    writes: int = 2  # memory writes per worker and step
    bfloat16: bool = True  # for the convolutions, if the hardware supports it
    seed: int = 0
