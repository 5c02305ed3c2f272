"""Settings of `train` and `sweep`."""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from footage.errors import InputError
from reelray.settings.base import FitSettings, Many, PathString
from semnet.config import Architecture, Recipe, Variant, WriteRule

MAX_TEXT_CHARACTERS = 100_000  # in one video's text, or in a query
SWEPT_FIELDS = {"learning_rate", "margin", "temperature", "descriptors", "memory_slots", "max_segments"}


class TrainSettings(FitSettings):
    """Train Video SemNet on each video's text, labels and ratings, alone or together.

    Classifiers read each video's mean frame and, where that helps, its order and change. The figures are
    from videos that training never saw. Models of other columns are left alone, and with no column named,
    the workspace's models are brought up to date. After a kill, the same command resumes.

    Example: reelray train catalog.csv -w ws --text plot --label genre --rating rating
    """

    incidental_fields: ClassVar[frozenset[str]] = FitSettings.incidental_fields | {
        "checkpoint_seconds",
        "wait_seconds",
    }

    labels: Many[str] = Field(
        (),
        serialization_alias="label",
        description="A column of classes, joined by | , or ; in a cell. Or `folder`. Repeats.",
    )
    rating: str | None = Field(None, description="A column of ratings, predicted as a number and a class.")
    variant: Variant | None = Field(
        None, description="semnet (the default), or the paper's ssm, slm or full model, paper."
    )
    compare: bool = Field(False, description="Also train the other variants, and give the paper's Table 1.")
    word_vectors: PathString | None = Field(
        None, description="A GloVe text file for the paper's variants, which otherwise learn word vectors."
    )
    text_backbone: str = Field(
        "clip", description="The open_clip model that reads texts, if the features' backbone cannot."
    )
    epochs: int = Field(
        Recipe.epochs,
        ge=0,
        le=100_000,
        description="The maximum number of epochs. With 0, no network is trained.",
    )
    patience: int = Field(
        Recipe.patience, ge=1, description="Stop after this many epochs without improvement."
    )
    batch_size: int = Field(
        Recipe.batch_size, ge=4, le=16_384, description="Videos per step, across all workers."
    )
    learning_rate: float = Field(Recipe.learning_rate, gt=0, le=1, description="AdamW's step size.")
    margin: float = Field(Recipe.margin, gt=0, le=2, description="The margin of the paper's triplet loss.")
    temperature: float = Field(
        Recipe.temperature,
        ge=0.001,
        le=10,
        description="The temperature of the default variant's InfoNCE loss.",
    )
    descriptors: int = Field(Architecture.descriptors, ge=0, le=1024, description="Semantic descriptors.")
    memory_slots: int = Field(
        Architecture.memory_slots, ge=0, le=8192, description="Slots in the shared memory."
    )
    max_segments: int = Field(
        Architecture.max_segments, ge=1, le=4096, description="The maximum number of segments per video."
    )
    write_rule: WriteRule | None = Field(
        None, description="Where memory writes go: owned (no races), offset (the paper's) or oldest."
    )
    checkpoint_seconds: float = Field(
        10, ge=0, description="Checkpoint after an epoch if this long has passed."
    )
    wait_seconds: float = Field(
        300, ge=0, description="Wait this long for a cluster to provide every worker, then start with fewer."
    )

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if len({*self.labels, self.rating}) <= len(self.labels):
            raise ValueError("A column is given twice to --label or --rating. Give each once")
        if self.word_vectors and (self.labels or self.rating) and not self.text:
            raise ValueError("--word-vectors shapes what is learned from text. Add --text")
        if self.word_vectors and self.chosen_variant == "semnet" and not self.compare:
            raise ValueError("--word-vectors is for the paper's variants. Add --variant paper, slm or ssm")
        return self

    def stat_word_vectors(self) -> list[int] | None:
        """Return the size and modification time of `word_vectors`. Raises InputError if it is no file."""
        from footage.io.storage import Location  # --help needs no pyarrow

        if not self.word_vectors:
            return None
        if not (info := Location.from_path(self.word_vectors).get_info()).is_file:
            raise InputError(
                f"There is no file at {self.word_vectors}. Give --word-vectors a GloVe text file."
            )
        return [info.size, info.mtime_ns]

    @property
    def has_targets(self) -> bool:
        return bool(self.text or self.labels or self.rating)

    @property
    def chosen_variant(self) -> Variant:
        return self.variant or ("paper" if self.preset else "semnet")

    @property
    def recipe(self) -> Recipe:
        return Recipe(**self.model_dump(include=set(Recipe.__annotations__)))


class SweepSettings(TrainSettings):
    """Search Video SemNet's settings, and make the best trial the model of its columns.

    It varies the learning rate, margin or temperature, descriptors, memory slots and segments, except
    for those that you give. Trials are compared on validation videos, and poor ones stop early.

    Example: reelray sweep catalog.csv -w ws --text plot --label genre --trials 32
    """

    trials: int = Field(16, ge=1, le=10_000, description="How many settings to try.")

    @property
    def fixed_fields(self) -> set[str]:
        """The swept fields that were set explicitly, and so are not searched."""
        return self.model_fields_set & SWEPT_FIELDS
