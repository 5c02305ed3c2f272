"""Readers for the files of workspace format 1, used until a writer migrates them."""

import io
import zipfile
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from footage.errors import DamagedFileError
from footage.features.spec import get_default_pooling
from reelray.workspace.layout import Workspace

STAGES = ("train", "tune")


def upgrade_spec(saved: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    """Add the fields that format 1 inferred from the set `name` to the spec `saved`."""
    if "role" in saved:
        return saved
    role = "general"
    if saved["backbone"] and name.startswith("paper-"):
        role = "paper-semnet" if name.startswith("paper-segments-") else "paper-scores"
    pooling = get_default_pooling(saved["backbone"], name)
    return {**saved, "pooling": pooling, "role": role, "superseded": "@" in name}


def read_model_records(workspace: Workspace) -> list[dict[str, Any]]:
    """Read models/STAGE.json as current records. Format 1 had one model per stage and no checksums."""
    records = []
    for stage in STAGES:
        file = workspace.models / f"{stage}.json"
        if not file.exists():
            continue
        saved = file.read_json()
        settings = saved["settings"]
        if stage == "tune":
            settings["models"] = settings.pop("score_models")
            targets = [["score", name] for name in settings["scores"]]
        else:
            targets = [["class", name] for name in [*settings["labels"], settings["rating"]] if name]
            targets += [["text", settings["text"]]] if settings["text"] else []
        features = {name: upgrade_spec(spec, name) for name, spec in saved["features"].items()}
        added = {"stage": stage, "name": saved["key"], "targets": targets, "checksums": {}, "published": 0}
        records.append(saved | added | {"features": features, "complete": True})
    return records


def read_score_arrays(
    models: list[dict[str, Any]], read_bytes: Callable[[str], bytes]
) -> dict[str, np.ndarray]:
    """Read the score models' arrays, which format 1 stored as one npz file per ensemble and member."""
    arrays: dict[str, np.ndarray] = {}
    for index, metadata in enumerate(models):
        for part in ("ensemble", *(f"member-{member}" for member in range(len(metadata["members"])))):
            name = f"{index}-{part}.npz"
            try:
                with np.load(io.BytesIO(read_bytes(name)), allow_pickle=False) as saved:
                    arrays |= {f"{index}.{part}.{key}": array for key, array in saved.items()}
            except (ValueError, EOFError, zipfile.BadZipFile) as error:
                raise DamagedFileError(f"The score model's {name}") from error
    return arrays
