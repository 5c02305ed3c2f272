"""Summarize the search for a score's model: its baselines, grid, best models and caption terms."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linear import ranks
from linear.interface import WORDS, Features
from linear.names import ModelName
from linear.problem import Problem
from linear.scales import ScoreScale
from linear.selection import TunedScore
from linear.terms import compute_term_weights
from linear.validation import MAX_EXTENSIONS
from reelray.metrics import compute_spearman
from reelray.models.metrics import BEST_SINGLE, PAPER_ENSEMBLES

_MAX_TERMS = 15
_PAPER_NAMES = {WORDS: "captions", "hmp": "HMP", "motion": "HMP", "resnet": "ResNet"}
_PAPER_FIXES = {
    "captions": "give --text",
    "ResNet": "extract resnet50, or import a set named resnet50",
    "HMP": "extract motion, or import HMP",
}


def predict_baselines(
    tuned: TunedScore, scale: ScoreScale, features: Features, *, with_paper: bool
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return columns for `compute_metrics`, and a note for each paper ensemble that lacks a member."""

    def predict_best_single(fold: int) -> np.ndarray:
        # Compared on all training rows, so that a feature that few videos have cannot win by chance.
        deviations = np.nan_to_num(tuned.selection.get_deviations(fold))
        rows = tuned.folds.train_masks[fold] & tuned.labeled_mask
        return deviations[ranks.compute_spearman(deviations[:, rows], tuned.y[rows]).argmax()]

    def blend_members(weights: dict[str, float], fold: int) -> np.ndarray:
        deviations = tuned.selection.get_deviations(fold)[[members[name] for name in weights]]
        return np.dot(list(weights.values()), np.nan_to_num(deviations))

    medians = tuned.collect_held_out(lambda index: np.full(len(tuned.y), np.median(tuned.ensembles[index].y)))
    columns = {
        "median": scale.inverse_transform(medians),
        BEST_SINGLE: tuned.collect_held_out(predict_best_single),
    }
    if not with_paper:
        return columns, []
    backbones = [features.get_backbone(winner.feature).lower() for winner in tuned.selection.select_winners()]
    members = {
        "ResNet" if "resnet50" in b.replace("-", "") else _PAPER_NAMES.get(b): i
        for i, b in enumerate(backbones)
    }
    notes = []
    for ensemble, weights in PAPER_ENSEMBLES.items():
        if missing := [f"{name} ({_PAPER_FIXES[name]})" for name in weights if name not in members]:
            notes.append(f"{ensemble} is not reported, as it lacks {' and '.join(missing)}.")
        else:
            columns[ensemble] = tuned.collect_held_out(partial(blend_members, weights))
    return columns, notes


def explain_search(
    tuned: TunedScore, words: Problem | None, terms: Sequence[str], groups: np.ndarray
) -> tuple[dict[str, Any], list[str]]:
    """Return details for metrics.json and the report, and notes. `words` is the caption words' problem."""
    selection = tuned.selection
    pairs = dict.fromkeys((c.feature, c.model) for c in selection.grid if c in selection.validations)
    models = [_describe_model(tuned, *pair) for pair in pairs]
    method = "nested cross-validation" if len(tuned.folds.outer_folds) > 1 else "a test split"
    details = {"videos": int(tuned.labeled_mask.sum()), "without_score": int((~tuned.labeled_mask).sum())}

    weights = np.zeros(0)
    if words and (word_models := [model for feature, model in pairs if feature == WORDS]):
        # The paper reports ElasticNet's terms.
        best = selection.select_best(WORDS, "elastic-net" if "elastic-net" in word_models else word_models[0])
        weights = compute_term_weights(words, best, selection.validations[best].get_alpha(), groups)
    term_lists = {
        key: [
            {"term": terms[column], "weight": float(weights[column])}
            for column in np.argsort(-sign * weights, kind="stable")[:_MAX_TERMS]
            if sign * weights[column] > 0
        ]
        for key, sign in (("positive_terms", 1), ("negative_terms", -1))
    }

    members = sorted((row for row in models if row["weight"]), key=lambda row: -row["weight"])
    mixture = " + ".join("{weight:.2f} {feature} ({model})".format_map(row) for row in members)
    notes = [f"{mixture}; judged by {method}."]
    if unconverged := [str(c) for c, result in selection.validations.items() if not result.converged.all()]:
        notes.append(f"the solver did not converge at some alphas of {'; '.join(unconverged)}.")
    if edges := ", ".join(row["feature"] for row in members if row["on_edge"]):
        notes.append(f"the best alpha for {edges} is on the grid's edge after {MAX_EXTENSIONS} extensions.")
    return {**details, "evaluation": method, "models": models, **term_lists}, notes


def tabulate_grid(tuned: TunedScore) -> pd.DataFrame:
    """Return a row for each point of the regularization grid, as the last outer fold scored it."""
    points = [
        (tuned.name, c.feature, c.model, c.settings, *point)
        for c, validation in tuned.selection.validations.items()
        for point in zip(validation.alphas, validation.spearman[-1], validation.converged, strict=True)
    ]
    columns = ["target", "feature", "model", "settings", "alpha", "spearman", "converged"]
    return pd.DataFrame(points, columns=columns).dropna(subset="spearman")


def _describe_model(tuned: TunedScore, feature: str, model: ModelName) -> dict[str, Any]:
    """Describe the best setting of `model` on `feature`."""
    selection = tuned.selection
    weights = dict(zip(selection.select_winners(), tuned.ensembles[-1].weights, strict=True))
    best = selection.select_best(feature, model)
    validation = selection.validations[best]
    predicted = tuned.collect_held_out(
        lambda i: selection.validations[selection.select_best(feature, model, i)].deviations[i]
    )
    rows = np.isfinite(predicted)
    correlation = compute_spearman(tuned.y[rows], predicted[rows]) if rows.sum() > 1 else np.nan
    return {
        "feature": feature,
        "model": model,
        "settings": best.settings,
        "alpha": validation.get_alpha(),
        "tuning_spearman": validation.get_score(),  # out of fold, but it chose the settings
        "held_out_spearman": correlation if np.isfinite(correlation) else None,
        "chosen": best in weights,  # as the feature's best model
        "weight": float(weights.get(best, 0)),
        "converged": bool(validation.converged[validation.best[-1]]),
        "on_edge": bool(validation.on_edge[-1]),
    }
