"""A model's section of the report, for the targets that it still serves."""

import io
from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np
import pandas as pd
from markupsafe import Markup

from footage.features.store import FeatureSet
from linear.predictor import ScoreModel
from linear.targets import CLASS_SEPARATOR
from linear.uncertainty import compute_interval_offsets, compute_required_margin
from reelray.models.predict import LoadedModel, predict_timeline
from reelray.reporting import charts
from reelray.reporting.render import render_template
from reelray.reporting.thumbnails import get_thumbnails
from reelray.reporting.variants import tabulate_variants
from reelray.verdicts import MIN_WIN_PROBABILITY, format_number
from reelray.workspace.matching import load_training_features
from reelray.workspace.models import HELD_OUT_FILE, SavedModel, get_held_out_file

_MAX_MISTAKES = 12
_MAX_TIMELINES = 2
_MAX_TIMELINE_FRAMES = 6


def render_model_section(saved: SavedModel) -> Markup:
    render_section = _render_scores if saved.stage == "tune" else _render_classes
    return render_section(saved, load_training_features(saved))


def _render_classes(saved: SavedModel, sets: Mapping[str, FeatureSet]) -> Markup:
    details = saved.evaluation.details
    targets = {name: target for name, target in details["targets"].items() if saved.has_target("class", name)}
    examples: dict[str, list[Any]] = {"curves": [], "searches": [], "descriptors": []}
    if saved.has_target("text", saved.settings["text"]):
        examples = saved.read_json("exhibits.json")  # from `collect_examples`
    tables = _read_tables(saved, HELD_OUT_FILE) if targets else {}
    # Format 1 kept no probabilities.
    mistakes = {
        name: _find_mistakes(tables[name]) for name in targets if "confidence" in tables.get(name, ())
    }
    curves = examples["curves"]
    (features,) = sets.values()
    covers = _find_covers(features, (video for by_video in mistakes.values() for video in by_video))
    frames = [tuple(frame) for search in examples["searches"] for frame in search[4]]
    frames += [tuple(frame) for descriptor in examples["descriptors"] for frame in descriptor[2]]
    return render_template(
        "reporting/templates/classes.html",
        settings=saved.settings,
        targets=targets,
        confusions={name: charts.plot_confusion(name, t) for name, t in targets.items() if t["confusion"]},
        comparison=tabulate_variants(details["comparison"]) if "comparison" in details else None,
        sweep=details.get("sweep"),
        training=details.get("training"),
        curves=charts.plot_losses(curves, details["training"]["best_epochs"]) if curves else None,
        examples=examples,
        covers=covers,
        thumbnails=get_thumbnails(saved.workspace, features, [*covers.values(), *frames]),
        mistakes=mistakes,
        held_out_files={name: f"held-out/train/{get_held_out_file(saved, name).name}" for name in targets},
    )


def _render_scores(saved: SavedModel, sets: Mapping[str, FeatureSet]) -> Markup:
    sets = {name: features for name, features in sets.items() if features.spec.backbone and features.entries}
    tables, grids = _read_tables(saved, HELD_OUT_FILE), _read_tables(saved, "grid.parquet")
    panels, videos, frames = [], [], []
    for model in cast(list[ScoreModel], LoadedModel.load(saved).estimators):
        details = saved.evaluation.details["scores"][model.name]
        extremes = [
            row["video"] for pair in zip(details["highest"], details["lowest"], strict=True) for row in pair
        ]
        timelines = {}
        ids = [v for v in extremes if all(v in s and s.entries[v].row_count > 1 for s in sets.values())]
        if sets and ids:
            timeline = predict_timeline([model], ids[:_MAX_TIMELINES], sets)
            for video, rows in timeline.groupby("video", sort=False):
                timelines[video] = rows.iloc[:: -(-len(rows) // _MAX_TIMELINE_FRAMES), 1:].to_numpy().tolist()
                frames += [(video, seconds) for seconds, _ in timelines[video]]
        videos += extremes
        margin = compute_required_margin(model.errors, MIN_WIN_PROBABILITY)
        offsets = np.array([*compute_interval_offsets(model.errors), margin])
        low, high, winning = model.scale.inverse_transform(np.median(model.ensemble.y) + offsets).tolist()
        is_ranked = model.scale.knots is not None
        panel = {"median": model.median, "low": low, "high": high, "margin": winning - model.median}
        plots = charts.plot_score(details, tables[model.name], grids[model.name], is_ranked)
        panel |= {"name": model.name, "is_ranked": is_ranked, "charts": plots, "timelines": timelines}
        panels.append(details | panel)
    features = next(iter(sets.values()), None)
    covers = _find_covers(features, videos) if features else {}
    images = get_thumbnails(saved.workspace, features, [*covers.values(), *frames]) if features else {}
    return render_template("reporting/templates/scores.html", panels=panels, covers=covers, thumbnails=images)


def _read_tables(saved: SavedModel, file_name: str) -> dict[str, pd.DataFrame]:
    table = pd.read_parquet(io.BytesIO(saved.read_bytes(file_name)))
    return {str(name): rows.dropna(axis=1, how="all") for name, rows in table.groupby("target")}


def _find_covers(features: FeatureSet, videos: Iterable[str]) -> dict[str, tuple[str, float]]:
    """Return the id and middle timestamp of each of `videos` that still has features."""
    ids = [video for video in videos if video in features]
    return {frame[0]: frame for frame in zip(ids, features.read_middle_timestamps(ids), strict=True)}


def _find_mistakes(table: pd.DataFrame) -> dict[str, str]:
    """Describe the largest errors of a rating, or the most confident wrong classes of a label, by video."""
    if "rating" in table:
        rows = table.loc[(table["rating"] - table["estimate"]).abs().nlargest(_MAX_MISTAKES).index]
        return {
            r.video: f"Rated {r.rating:g}, predicted {format_number(r.estimate)}" for r in rows.itertuples()
        }
    pairs = zip(table["truth"], table["predicted"], strict=True)
    is_wrong = [
        predicted.split(CLASS_SEPARATOR)[0] not in truth.split(CLASS_SEPARATOR) for truth, predicted in pairs
    ]
    rows = table[is_wrong].nlargest(_MAX_MISTAKES, "confidence")
    return {
        r.video: f"Labelled {r.truth}, predicted {r.predicted} ({r.confidence:.0%})"
        for r in rows.itertuples()
    }
