"""A workspace's models. Each target has one, and a new model replaces others only for its own targets."""

import io
import json
import re
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, NamedTuple

from footage.digest import compute_checksum, compute_digest
from footage.errors import DamagedFileError, InputError
from footage.features.spec import FeatureSpec
from footage.io.storage import Location
from reelray.metrics import MetricResult
from reelray.workspace import format1
from reelray.workspace.layout import Workspace

type Stage = Literal["train", "tune"]

RECORD_FILE = "record.json"  # a copy of the model's entry in current.json, from which that can be rebuilt
CATALOG_FILE = "catalog.json"
HELD_OUT_FILE = "held-out.parquet"
TRAINED_ON_FILE = "trained-on.json"


class Target(NamedTuple):
    kind: Literal["text", "class", "score"]  # a class is a label or a rating
    column: str


@dataclass(frozen=True)
class Evaluation:
    figures: list[MetricResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # sentences that are printed under the metrics
    details: dict[str, Any] = field(default_factory=dict)  # for metrics.json: per-class metrics, tables


@dataclass(frozen=True)
class SavedModel:
    workspace: Workspace
    stage: Stage
    name: str  # the directory name, never reused
    key: str  # a digest of all its inputs
    targets: list[Target]  # excludes targets that a later model has replaced
    settings: dict[str, Any]
    features: dict[str, FeatureSpec]
    videos: int
    evaluation: Evaluation  # of every target that it was fitted on
    checksums: dict[str, str]  # by file name
    complete: bool  # False if a trial failed
    published: float

    @classmethod
    def from_json(cls, workspace: Workspace, saved: Mapping[str, Any]) -> SavedModel:
        metrics = [MetricResult(**metric) for metric in saved["figures"]]
        return cls(
            workspace,
            targets=[Target(*target) for target in saved["targets"]],
            features={name: FeatureSpec.from_json(spec) for name, spec in saved["features"].items()},
            evaluation=Evaluation(metrics, saved["notes"], saved["details"]),
            **{name: saved[name] for name in _PLAIN_FIELDS},
        )

    def to_json(self) -> dict[str, Any]:
        features = {name: spec.to_json() for name, spec in self.features.items()}
        plain = {name: getattr(self, name) for name in _PLAIN_FIELDS}
        return plain | {"targets": self.targets, "features": features} | asdict(self.evaluation)

    @property
    def directory(self) -> Location:
        return self.workspace.models / self.stage / self.name

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(target.column for target in self.targets))

    @property
    def figures(self) -> list[MetricResult]:
        return [metric for metric in self.evaluation.figures if metric.target in self.columns]

    @property
    def notes(self) -> list[str]:
        """The evaluation's notes, except those prefixed with a target that a later model has replaced."""
        replaced = {metric.target for metric in self.evaluation.figures} - set(self.columns)
        prefixes = tuple(f"{target}: " for target in replaced)
        return [note for note in self.evaluation.notes if not note.startswith(prefixes)]

    def has_target(self, kind: Literal["text", "class", "score"], column: str | None) -> bool:
        return (kind, column) in self.targets

    def read_bytes(self, name: str) -> bytes:
        """Read and verify the model file `name`, even if the model was replaced after it was loaded."""
        for directory in (self.directory, self.workspace.replaced_models / self.name):
            try:
                data = (directory / name).read_bytes()
            except FileNotFoundError:
                continue
            if name in self.checksums and compute_checksum(data) != self.checksums[name]:
                raise DamagedFileError(directory / name)
            return data
        raise DamagedFileError(self.directory / name, "is missing")

    def read_json(self, name: str) -> Any:
        data = self.read_bytes(name)
        with (self.directory / name).translate_parse_errors((ValueError,)):
            return json.loads(data)

    def find_damaged_files(self) -> list[DamagedFileError]:
        errors = []
        for name in self.checksums:
            try:
                self.read_bytes(name)
            except DamagedFileError as error:
                errors.append(error)
        return errors


_PLAIN_FIELDS = ("stage", "name", "key", "settings", "videos", "checksums", "complete", "published")


def load_current_models(workspace: Workspace) -> list[SavedModel]:
    """Return the models of `train`, then those of `tune`, each oldest first."""
    format1_records = [] if workspace.current_models.exists() else format1.read_model_records(workspace)
    try:
        records = workspace.current_models.read_json()
    except FileNotFoundError:
        records = format1_records
        if not records and list_model_directories(workspace) and not workspace.current_models.exists():
            raise DamagedFileError(workspace.current_models, "is missing") from None
    return [SavedModel.from_json(workspace, record) for record in records]


def require_current_models(workspace: Workspace) -> list[SavedModel]:
    if not (models := load_current_models(workspace)):
        raise InputError(
            f"{workspace.root} has no model yet. Make one with `reelray run`, `train` or `tune`."
        )
    return models


def list_model_directories(workspace: Workspace) -> list[Location]:
    stages = workspace.models.list_directories()
    return [directory for stage in stages for directory in stage.list_directories()]


def save_model(workspace: Workspace, files: Mapping[str, bytes], *, key: str, **fields: Any) -> SavedModel:
    """Write a new model's `files`. Readers ignore the model until `publish_model` is called."""
    models = load_current_models(workspace)
    if not workspace.current_models.exists():
        workspace.current_models.write_json([])
    checksums = {name: compute_checksum(data) for name, data in files.items()}
    name = f"{key}-{uuid.uuid4().hex[:8]}"
    model = SavedModel(workspace, name=name, key=key, checksums=checksums, published=time.time(), **fields)
    for file_name, data in files.items():
        (model.directory / file_name).write_bytes(data)
    previous = {(f.target, f.metric): f.value for m in models if m.stage == model.stage for f in m.figures}
    metrics = [replace(f, previous=previous.get((f.target, f.metric))) for f in model.evaluation.figures]
    return replace(model, evaluation=replace(model.evaluation, figures=metrics))


def publish_model(workspace: Workspace, model: SavedModel) -> None:
    """Make `model` the current model for its targets, in one atomic write."""
    models = load_current_models(workspace)
    if not any(other.name == model.name and other.targets == model.targets for other in models):
        for column in model.columns:  # so that a kill leaves none of the replaced model's
            get_held_out_file(model, column).delete()
        others = [other for other in models if other.name != model.name]
        write_current_models(workspace, with_newer_model(others, replace(model, published=time.time())))
    _retire_unused_models(workspace)
    write_held_out(model)
    write_metrics(workspace)


def with_newer_model(models: Sequence[SavedModel], newer: SavedModel) -> list[SavedModel]:
    remaining = [replace(m, targets=[t for t in m.targets if t not in newer.targets]) for m in models]
    return sorted([*(m for m in remaining if m.targets), newer], key=lambda m: m.stage)


def write_current_models(workspace: Workspace, models: Sequence[SavedModel]) -> None:
    for model in models:
        (model.directory / RECORD_FILE).write_json(model.to_json())
    workspace.current_models.write_json([model.to_json() for model in models])


def write_metrics(workspace: Workspace) -> None:
    """Write metrics.json with the metrics of every current target, by stage."""
    stages: dict[str, dict[str, Any]] = {}
    for model in load_current_models(workspace):
        merged = stages.setdefault(model.stage, {"videos": 0, "figures": [], "notes": [], "details": {}})
        merged["videos"] = model.videos
        merged["figures"] += map(asdict, model.figures)
        merged["notes"] += model.notes
        for name, detail in model.evaluation.details.items():
            if name in ("targets", "scores"):
                by_column = {column: detail[column] for column in model.columns if column in detail}
                detail = merged["details"].get(name, {}) | by_column
            if detail or name not in merged["details"]:
                merged["details"][name] = detail
    workspace.metrics.write_json(stages)


def get_held_out_file(model: SavedModel, column: str) -> Location:
    name = re.sub(r"[^\w-]+", "-", column)[:80]
    stem = name if name == column else f"{name}-{compute_digest(column)[:6]}"
    return model.workspace.held_out / model.stage / f"{stem}.parquet"


def write_held_out(model: SavedModel) -> None:
    """Copy the held-out predictions of each of `model`'s targets to a path that is stable across models."""
    columns = [target.column for target in model.targets if target.kind != "text"]
    missing = [column for column in columns if not get_held_out_file(model, column).exists()]
    if not missing or HELD_OUT_FILE not in model.checksums:
        return
    import pandas as pd

    table = pd.read_parquet(io.BytesIO(model.read_bytes(HELD_OUT_FILE)))
    for column in missing:
        rows = table[table["target"] == column].drop(columns="target").dropna(axis=1, how="all")
        get_held_out_file(model, column).write_bytes(rows.to_parquet(index=False))


def _retire_unused_models(workspace: Workspace) -> None:
    in_use = {model.directory for model in load_current_models(workspace)}
    for directory in list_model_directories(workspace):
        if directory not in in_use:
            for file in directory.list_files():
                file.move(workspace.replaced_models / directory.name / file.name)
            directory.delete()
