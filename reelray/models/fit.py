"""Fit labels, ratings and scores from features, targets and groups. It needs no workspace and no Ray."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cluster.chunks import map_chunks
from footage.catalog.splits import Split, hash_group_names
from footage.progress import show_progress
from linear.change import ORDER
from linear.folds import Folds
from linear.interface import APPEARANCE, NETWORK, Features
from linear.probes import FOLD_COUNT, ProbeInputs, fit_head
from linear.targets import TargetColumn, encode_target
from reelray.embedding.evaluate import FoldOutputs
from reelray.models.metrics import MEAN_FRAME, MEAN_FRAME_ESTIMATE, FittedTarget, attach_truth
from reelray.models.predict import predict_tables
from reelray.settings.tune import TuneSettings

if TYPE_CHECKING:
    from tuning.grid import GridSearch


def fit_targets(
    features: np.ndarray | Features,
    targets: Sequence[TargetColumn],
    groups: Iterable[object] | Split,
    *,
    fold_outputs: Sequence[FoldOutputs] = (),
    settings: TuneSettings | None = None,
    search: GridSearch | None = None,
) -> list[FittedTarget]:
    """Fit an estimator for each target, and predict the rows that each fold holds out.

    Args:
        features: An array (rows, width), which is named `appearance`, or named features. Labels and ratings
            read `appearance` and any change features; scores read every feature.
        targets: The columns to predict, each with a value or a gap for every row.
        groups: A group name for each row, or a ready split. No fold separates a group.
        fold_outputs: For labels and ratings, the outputs of networks trained on each of `Folds.train_masks`.
        settings: For scores, the models to try.
        search: For scores, runs the trials on Ray Tune. By default they run in this process.

    Returns:
        The labels and ratings, then the scores.

    Raises:
        InputError: A target has too few rows or groups.
    """
    if isinstance(features, np.ndarray):
        features = Features.from_arrays({APPEARANCE: features})
    if not isinstance(split := groups, Split):
        masks = [target.labeled_mask for target in targets]
        keys = hash_group_names(list(map(str, split)))
        split = Split.from_groups(keys, usable=np.any(masks, axis=0)).adapt_to_targets(masks)
    fitted = []
    if class_targets := [target for target in targets if target.kind != "score"]:
        folds, use_change = Folds.from_split(split), ORDER in features.names
        fit = partial(fit_heads, features, class_targets, split)
        outputs = fold_outputs or list(map(FoldOutputs, folds.train_masks))
        fitted = fit(outputs, use_change, "Fitting classifiers")
        if fold_outputs or use_change:
            baselines = fit(list(map(FoldOutputs, folds.evaluated_masks)), False, "Fitting the baseline")
            for result, baseline in zip(fitted, baselines, strict=True):
                for source, column in {"predicted": MEAN_FRAME, "estimate": MEAN_FRAME_ESTIMATE}.items():
                    if source in baseline.held_out:
                        result.held_out[column] = baseline.held_out[source]
    if score_targets := [target for target in targets if target.kind == "score"]:
        from reelray.models.scores import fit_scores  # imports Ray Tune

        settings = settings or TuneSettings.from_options({})
        fitted += fit_scores(features, score_targets, split, settings, search)
    return fitted


def fit_heads(
    features: Features,
    targets: Sequence[TargetColumn],
    split: Split,
    folds: Sequence[FoldOutputs],
    use_change: bool,
    description: str,
) -> list[FittedTarget]:
    """Fit a head for each target in each of `folds`, and return those of the last fold."""
    inner_folds = split.assign_folds(FOLD_COUNT)
    tables: list[list[pd.DataFrame]] = [[] for _ in targets]
    total = len(folds) * sum(int(target.labeled_mask.sum()) for target in targets)
    with show_progress(description, total, "rows", quiet_if_quick=True) as advance:
        for train_mask, embeddings, pooled, network in folds:
            arrays = {NETWORK: network.values} if network else {}
            texts: np.ndarray | None = None
            if embeddings:  # as in `SemanticModel.compute_features`
                videos, texts = map(np.hstack, zip(embeddings, pooled, strict=True)) if pooled else embeddings
                arrays[APPEARANCE] = videos
            inputs = ProbeInputs(features.with_arrays(arrays), inner_folds, use_change, texts)
            heads = []
            for target, target_tables in zip(targets, tables, strict=True):
                encoded = encode_target(target, train_mask)
                map_function = partial(_map_with_progress, advance, len(encoded.outputs))
                heads.append(fit_head(encoded, replace(inputs, map_chunks=map_function), network))
                width = sum(outputs.width for outputs in encoded.outputs)
                network = network and network._replace(start=network.start + width)
                if len(rows := np.flatnonzero(~train_mask & target.labeled_mask)):
                    (table,) = predict_tables(heads[-1:], inputs.features, rows)
                    target_tables.append(attach_truth(table, heads[-1], target))
                    advance(len(rows))
    return [FittedTarget(head, _concatenate_folds(parts)) for head, parts in zip(heads, tables, strict=True)]


def _map_with_progress(
    advance: Callable[[int], None], pass_count: int, function: Callable[[Any], Any], chunks: Iterable[Any]
) -> Iterator[Any]:
    for row_count, result in map_chunks(lambda chunk: (chunk[0].row_count, function(chunk)), chunks):
        advance(row_count // pass_count)
        yield result


def _concatenate_folds(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """A fold that never saw a class gives it probability 0."""
    table = pd.concat(tables).sort_index() if tables else pd.DataFrame()
    # The copy consolidates the columns: past 100 blocks, pandas warns at every insertion.
    return table.fillna({column: 0 for column in table if column.startswith("p_")}).copy()
