"""Settings of the stage that tunes score predictors."""

from typing import Self

from pydantic import Field, model_validator

from linear.names import ModelName
from reelray.settings.base import FitSettings, Many

PAPER_MODELS: tuple[ModelName, ...] = ("lasso-logistic", "svr", "elastic-net")


class TuneSettings(FitSettings):
    """Tune a predictor of memorability, or of any other number about each video.

    It searches models and their regularisation for each feature in the workspace and for the
    captions, then the weights that blend them. The figures are from videos that no choice saw.
    Other scores are left alone, and with none named, the workspace's are brought up to date.

    Example: reelray tune catalog.csv -w ws --score memorability --text caption
    """

    scores: Many[str] = Field(
        (), serialization_alias="score", description="A column of numbers to predict. Repeats."
    )
    annotations: Many[str] = Field(
        (), description="A column of how many people rated each video, to weight rows. One for each --score."
    )
    models: Many[ModelName] = Field(
        (),
        serialization_alias="model",
        description="A model to try for scores. Repeats. By default all five, or the preset's three.",
    )
    sentence_encoder: str | None = Field(
        None,
        description="The open_clip backbone that embeds captions for scores, or 'none'. "
        "By default clip; none with --preset paper.",
    )
    nested: bool = Field(
        False, description="Report scores by nested cross-validation, as is done under 1,000 rows anyway."
    )

    @model_validator(mode="after")
    def _check_score_columns(self) -> Self:
        if len(set(self.scores)) < len(self.scores):
            raise ValueError("A --score is given twice. Give each once")
        if self.scores and len(self.annotations) not in (0, 1, len(self.scores)):
            raise ValueError("Give --annotations once, or once for each --score in the same order")
        return self

    @property
    def has_targets(self) -> bool:
        return bool(self.scores)

    @property
    def worker_limit(self) -> int | None:
        return min(filter(None, (self.workers, self.max_workers)), default=None)

    @property
    def chosen_models(self) -> tuple[ModelName, ...]:
        default = PAPER_MODELS if self.preset else (*PAPER_MODELS, "ridge", "kernel-ridge")
        return tuple(dict.fromkeys(self.models)) or default

    @property
    def encoder(self) -> str | None:
        name = self.sentence_encoder or ("none" if self.preset else "clip")
        return None if name == "none" else name
