"""Evaluate a saved model on another catalog."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from footage.catalog.sources import Catalog
from footage.features.store import FeatureSet
from linear.heads import Head
from reelray.embedding.evaluate import compute_retrieval_metrics, describe_gallery, rank_new_videos
from reelray.models.columns import describe_outliers, describe_unlabeled, read_target
from reelray.models.metrics import attach_truth, compute_metrics
from reelray.models.predict import LoadedModel
from reelray.workspace.models import Evaluation, SavedModel


def evaluate_model(
    saved: SavedModel, catalog: Catalog, sets: Mapping[str, FeatureSet], groups: np.ndarray, device: str
) -> Evaluation:
    """Measure the targets that `catalog` has. `groups` has a key for each of its rows."""
    model = LoadedModel.load(saved)
    model = replace(model, estimators=[e for e in model.estimators if catalog.has_column(e.name)])
    rows = model.find_rows(catalog, sets)
    catalog, groups = catalog.take_rows(rows.tolist()), groups[rows]
    metrics, notes = [], []
    for estimator, table in zip(model.estimators, model.predict(catalog, sets, device), strict=True):
        name = estimator.name
        if isinstance(estimator, Head):
            target = read_target(catalog, name, "rating" if estimator.rating else "label", estimator.classes)
        else:
            target = read_target(catalog, name, "score")
            notes += model.describe_missing_features(name, table)
        if target.kind != "label" and (description := describe_outliers(catalog, target)):
            notes.append(f"{name}: the figures include likely mistakes: {description}")
        notes += describe_unlabeled(target)
        if len(table := attach_truth(table, estimator, target)):
            metrics += compute_metrics(name, table, groups)
    column = saved.settings["text"]
    has_text = saved.has_target("text", column) and catalog.has_column(column)
    if model.semantic and has_text and any(texts := catalog.read_texts(column)):
        (features,) = sets.values()
        ranks = rank_new_videos(model.semantic, features, catalog.ids, texts, device)
        metrics += compute_retrieval_metrics(column, ranks, groups)
        notes.append(describe_gallery(column, ranks))
    return Evaluation(metrics, notes)
