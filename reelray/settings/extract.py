"""Settings of `extract` and `import`."""

from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from footage.encoders.names import Precision
from footage.speech.sources import DEFAULT_SPEECH_MODEL
from footage.video.sampling import MAX_SEGMENTS, Sampling
from reelray.settings.base import ComputeSettings, Many, PathString, PresetSettings, Settings, SourceSettings


def _parse_indices(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else [value] if isinstance(value, int) else value


Indices = Annotated[tuple[Annotated[int, Field(ge=0)], ...], BeforeValidator(_parse_indices)]
SetName = Annotated[str, Field(pattern=r"^[^\W_][\w.-]*$", max_length=100)]


class DecodeSettings(SourceSettings, ComputeSettings):
    """Options of every command that opens videos."""

    timeout: float = Field(3600, gt=0, description="Seconds of decoding after which a video fails.")
    max_failures: int = Field(0, ge=0, description="More failed videos than this give exit status 3.")
    retry_failed: bool = Field(False, description="Try videos that failed before again.")


class ExtractSettings(DecodeSettings, PresetSettings):
    """Store frame features for a video, a folder or a catalog. Only new and changed videos are read.

    Without --backbone or sampling options, it continues the feature sets that the workspace has.

    Example: reelray extract films/ -w ws --backbone resnet50 --segments 64
    """

    backbones: Many[PathString] = Field(
        (),
        serialization_alias="backbone",
        description="siglip2 (the default), clip (faster), resnet50, another model, or a folder. Repeats.",
    )
    every: float | None = Field(
        None, ge=0.01, le=3600, description="Seconds between frames. A new workspace takes one every 2."
    )
    segments: int | None = Field(
        None,
        ge=1,
        le=MAX_SEGMENTS,
        description="A fixed number of frames from each video, in place of --every.",
    )
    frames: Indices = Field(
        (),
        max_length=MAX_SEGMENTS,
        description="Zero-based frame indices in place of segments, such as 0,56,112.",
        json_schema_extra={"as_text": True},
    )
    exact: bool = Field(
        False, description="Take the frame at each segment's centre, never a keyframe near it."
    )
    precision: Precision | None = Field(
        None,
        description="The networks' arithmetic. A new workspace has auto: int8 where that is accurate.",
    )
    speech: bool = Field(
        False, description="Transcribe the sound, for search. A workspace then goes on doing so."
    )
    speech_model: PathString | None = Field(
        None,
        description=f"A Whisper model on the hub, or a folder. By default {DEFAULT_SPEECH_MODEL}.",
    )
    views: int = Field(0, ge=0, le=64, description="Also store this many crops and flips of each frame.")
    name: SetName | None = Field(None, description="The feature set's name, if not the backbone's.")
    prune: bool = Field(
        False, description="Delete superseded sets, and the features of videos not in this source."
    )
    dry_run: bool = Field(False, description="Say what would be done, and change nothing.")

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if sum(map(bool, (self.every, self.segments, self.frames))) > 1:
            raise ValueError("Give only one of --every, --segments and --frames")
        if self.name and (len(self.backbones) > 1 or (self.preset and not self.backbones)):
            raise ValueError("--name names one feature set, so give it one --backbone")
        return self

    @property
    def has_sampling(self) -> bool:
        return bool(self.every or self.segments or self.frames or self.exact)

    def resolve_sampling(self, previous: Sampling) -> Sampling:
        """Return the sampling that the options specify, with `previous` supplying unset values."""
        if self.frames:
            return Sampling(frames=tuple(sorted(set(self.frames))))
        if self.every or self.segments:
            return Sampling(self.segments, self.exact, every=self.every)
        return replace(previous, exact=True) if self.exact and not previous.frames else previous


class ImportSettings(Settings):
    """Bring in features that were computed elsewhere, to tune on or predict from.

    FILES are Parquet or npz files of ids and vectors, one .npy or .npz file per video, MediaEval's feature
    directories, or directories that hold those. Videos are added to a set of the same name.

    Example: reelray import dev-set/features test-set/features -w out/mediaeval
    """

    name: SetName | None = Field(None, description="The feature set's name, if not the file's or folder's.")
    video: str = Field("video", description="The column or array of video ids.")
    extension: str = Field(
        ".webm",
        description="Appended to an id that comes from a file name. Only MediaEval's ids get the default.",
    )
