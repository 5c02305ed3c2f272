"""Settings of `run`, which combine those of all its stages, and of `demo`."""

from pydantic import Field

from reelray.settings.base import ComputeSettings
from reelray.settings.extract import ExtractSettings
from reelray.settings.train import TrainSettings
from reelray.settings.tune import TuneSettings


class RunSettings(TuneSettings, TrainSettings, ExtractSettings):
    """Extract features, train on text, labels and ratings, tune scores, and report.

    Run again, it redoes only what has changed. With no columns named, it keeps the workspace's models
    up to date.

    Example: reelray run catalog.csv -w ws --text plot --label genre --score memorability
    """

    workers: int | None = Field(
        None,
        ge=1,
        le=10_000,
        description="Ray workers for extraction. Training and tuning take up to as many.",
    )


class DemoSettings(ComputeSettings):
    """Render a few dozen clips with synthetic captions and labels, and run the main job on them.

    Example: reelray demo -w out/demo
    """
