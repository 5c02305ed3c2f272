"""Settings of the commands that apply trained models to new videos and texts."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from reelray.settings.base import DeviceSettings, Many, PathString
from reelray.settings.extract import DecodeSettings


def _check_suffix(output: str | None, *suffixes: str) -> None:
    if output and not output.lower().endswith(suffixes):
        raise ValueError(f"--output must end in {' or '.join(suffixes)}, and {output!r} does not")


def _parse_class_names(value: Any) -> Any:
    items = value.split(",") if isinstance(value, str) else value
    return list(dict.fromkeys(name for item in items if (name := str(item).strip())))


class PredictSettings(DecodeSettings):
    """Predict every trained target for a video, a folder or a catalog. The videos are not trained on.

    Example: reelray predict new-cuts/ -w ws -o predictions.csv
    """

    output: PathString | None = Field(
        None, description="The file to write: .csv, .parquet, or .html to compare the videos."
    )
    timeline: bool = Field(
        False, description="Also write OUTPUT-timeline, with a score for each sampled moment."
    )
    format: Literal["table", "mediaeval"] = Field(
        "table", description="mediaeval writes a run file for each score: id, score, 1."
    )

    @model_validator(mode="after")
    def _check_output(self) -> Self:
        if self.format == "table":
            _check_suffix(self.output, ".csv", ".parquet", ".html")
        return self


class EvaluateSettings(DecodeSettings):
    """Score the trained models on another labelled catalog, whose columns have the same names.

    Example: reelray evaluate this-quarter.csv -w ws
    """

    group: str | None = Field(None, description="A column of related rows, which the intervals then respect.")


class TagSettings(DecodeSettings):
    """Give each video the class that suits it best, from the classes' names alone.

    The videos are extracted into the workspace, so other classes can then be tried at once.

    Example: reelray tag clips/ -w ws --classes "beach,kitchen,street" -o tags.csv
    """

    classes: Annotated[tuple[str, ...], BeforeValidator(_parse_class_names)] = Field(
        (),
        max_length=1000,
        description="Names or short descriptions, joined by commas.",
        json_schema_extra={"as_text": True},
    )
    backbones: Many[PathString] = Field(
        (),
        max_length=1,
        serialization_alias="backbone",
        description="By default the workspace's, or siglip2.",
    )
    output: PathString | None = Field(None, description="The file to write: .csv or .parquet.")

    @model_validator(mode="after")
    def _check_classes_and_output(self) -> Self:
        if len(self.classes) < 2:
            raise ValueError('Give two classes or more, joined by commas, as in "beach,kitchen,street"')
        _check_suffix(self.output, ".csv", ".parquet")
        return self


class SearchSettings(DeviceSettings):
    """Find moments by what is seen or said in them, by another video or picture (--like), or by both.

    Example: reelray search "a dog catches a ball" -w ws --where genre=Comedy -o hits.html
    """

    like: PathString | None = Field(
        None, description="Find videos like this one: an extracted video's id, or a file."
    )
    top: int = Field(10, ge=1, description="How many videos to return.")
    moments: int | None = Field(
        None, ge=1, description="The most moments of each video. By default 1, or --top with --in one video."
    )
    within: Many[PathString] = Field(
        (), serialization_alias="in", description="Search only this video or folder. Repeats."
    )
    where: Many[str] = Field(
        (), description="COL=VALUE on a catalog's column or a predicted label; also != < <= > >=. Repeats."
    )
    output: PathString | None = Field(
        None, description="A file for the hits: .html with pictures, .csv or .parquet."
    )
    export: PathString | None = Field(None, description="A folder to cut each hit into, as an MP4 file.")

    @model_validator(mode="after")
    def _check_output(self) -> Self:
        _check_suffix(self.output, ".html", ".csv", ".parquet")
        return self
