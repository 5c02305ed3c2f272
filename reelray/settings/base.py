"""Settings that commands share. `run` takes every stage's fields, so field names are unique across stages."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from footage.errors import InputError, suggest_choice

T = TypeVar("T")

# A repeatable option. Python and TOML also accept one value. Its CLI flag is the field's
# `serialization_alias` if it has one, so that `backbones` can be `--backbone`.
Many = Annotated[tuple[T, ...], BeforeValidator(lambda v: (v,) if isinstance(v, str | os.PathLike) else v)]
PATH_VALIDATOR = BeforeValidator(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v)
PathString = Annotated[str, PATH_VALIDATOR]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    verbose: bool = Field(False, description="Show Ray's logs, and the traceback of an error.")

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Validate `options`, which override the TOML file in `options["config"]`. Raises InputError."""
        overrides = dict(options)
        config = overrides.pop("config", None)
        values = cls._resolve_names(_read_toml(config) if config else {}) | cls._resolve_names(overrides)
        try:
            return cls(**values)
        except ValidationError as error:
            first_error = error.errors()[0]
            message = first_error["msg"].removeprefix("Value error, ")
            if first_error["loc"]:
                flag = cls.get_flag(str(first_error["loc"][0]))
                message = f"{flag} cannot be {first_error['input']!r}: {message}"
            raise InputError(message.rstrip(".") + ".") from None

    @classmethod
    def get_flag(cls, field: str) -> str:
        return "--" + (cls.model_fields[field].serialization_alias or field).replace("_", "-")

    @property
    def explicit_values(self) -> dict[str, Any]:
        """The fields that were set explicitly, by name."""
        return {name: getattr(self, name) for name in self.model_fields_set}

    def to_stage[S: Settings](self, stage: type[S], **changes: Any) -> S:
        """Return the `stage` settings with the explicit values of shared fields, updated by `changes`."""
        shared = {name: value for name, value in self.explicit_values.items() if name in stage.model_fields}
        return stage.from_options(shared | changes)

    @classmethod
    def _resolve_names(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        """Key `options` by field name. A key may be a field name or a flag name."""
        fields = {cls.get_flag(field)[2:].replace("-", "_"): field for field in cls.model_fields}
        fields |= {field: field for field in cls.model_fields}
        for name in options:
            if name.replace("-", "_") not in fields:
                raise InputError(f"There is no setting {name!r} here. {suggest_choice(name, fields)}")
        return {fields[name.replace("-", "_")]: value for name, value in options.items()}


class SourceSettings(Settings):
    video: str = Field("video", description="The catalog's column of video paths.")
    videos: PathString | None = Field(
        None, description="The folder in which the catalog's file names or stems are."
    )
    tables: Many[PathString] = Field(
        (), serialization_alias="table", description="A further table, joined by video id. Repeats."
    )
    sheet: str | None = Field(None, description="The sheet of an xlsx catalog.")


class DeviceSettings(Settings):
    device: Literal["auto", "cpu", "cuda", "mps"] = Field("auto", description="Where networks run.")


class ComputeSettings(DeviceSettings):
    workers: int | None = Field(
        None, ge=1, le=10_000, description="Ray workers. By default each stage chooses from the cluster."
    )
    max_workers: int | None = Field(
        None,
        ge=1,
        description="The most workers that a stage may grow a cluster to. By default, all it allows.",
    )

    @property
    def has_explicit_workers(self) -> bool:
        """Whether a worker count is set, which makes even a small job run on Ray."""
        return bool(self.workers or self.max_workers)


class PresetSettings(Settings):
    preset: Literal["paper"] | None = Field(None, description="Give each stage its paper's settings.")


class FitSettings(SourceSettings, ComputeSettings, PresetSettings):
    """The settings that `train` and `tune` share."""

    # Fields that change a fitted model only through its rows and split, if at all.
    incidental_fields: ClassVar[frozenset[str]] = frozenset(
        {*SourceSettings.model_fields, *ComputeSettings.model_fields, "group", "split", "force"}
    )

    text: str | None = Field(None, description="The column of captions or plots.")
    group: str | None = Field(None, description="A column whose rows stay on one side of every split.")
    split: str | None = Field(None, description="A column that says train, validation or test.")
    features: Many[str] = Field((), description="The feature set to use, by name. Repeats for `tune`.")
    seed: int = Field(0, ge=0, description="Seeds the fitting. The split does not depend on it.")
    force: bool = Field(False, description="Fit again, even if the model is up to date.")


def _read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the settings in {path}: {error}") from error
