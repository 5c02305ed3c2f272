"""Execute a planned job: read its features, train any networks, fit, measure and serialize."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, cast

import pandas as pd

from footage.encoders.backbones import find_backbone
from linear.change import CHANGE_FEATURES, ORDER, PACE
from linear.folds import Folds
from linear.heads import Head
from linear.interface import APPEARANCE, NETWORK, SENTENCES, WORDS, Features
from reelray.embedding.evaluate import FoldOutputs, compute_retrieval_metrics, describe_gallery, rank_held_out
from reelray.embedding.model import SemanticModel
from reelray.embedding.zero_shot import predict_zero_shot
from reelray.metrics import MetricResult
from reelray.models.fit import fit_heads, fit_targets
from reelray.models.inputs import StoredFeatures
from reelray.models.job import FitJob
from reelray.models.metrics import MEAN_FRAME, ZERO_SHOT, ClassCounts, FittedTarget, compute_metrics
from reelray.models.predict import serialize_scores
from reelray.reporting.variants import format_variant_table
from reelray.settings.train import SweepSettings, TrainSettings
from reelray.settings.tune import TuneSettings
from reelray.workspace.feature_sets import has_text_encoder
from reelray.workspace.models import HELD_OUT_FILE, Evaluation

if TYPE_CHECKING:
    from reelray.embedding.networks import TrainedNetworks

MAX_PRELOADED_BYTES = 2**28  # a head's features that need no more are computed once
_MAX_ZERO_SHOT_CLASSES = 200  # more names would take longer to encode than the model takes to fit
_EXTREME_VIDEO_COUNT = 6


@dataclass
class FitResult:
    evaluation: Evaluation
    files: dict[str, bytes] = field(default_factory=dict)
    is_complete: bool = True  # False if a trial failed, so that the next run retries it
    resolved_settings: dict[str, Any] = field(default_factory=dict)  # saved beside those that were given


def execute_job(job: FitJob) -> FitResult:
    result = FitResult(Evaluation(notes=list(job.columns.warnings)))
    if isinstance(job.settings, TuneSettings):
        fitted = _execute_tuning(job, job.settings, result)
    else:
        fitted = _execute_training(job, job.settings, result)
    metrics, notes = result.evaluation.figures, result.evaluation.notes
    metrics[:0] = _measure_targets(job, fitted)
    if tables := [t.held_out.assign(target=t.estimator.name) for t in fitted if len(t.held_out)]:
        result.files[HELD_OUT_FILE] = _serialize_rows(job, pd.concat(tables))
    for name in (target.column for target in job.targets):
        if all(metric.target != name for metric in metrics):
            notes.append(f"{name}: no held-out video has a value, so there are no figures.")
    if excluded_count := len(job.dataset.catalog) - len(job.catalog):
        notes.append(f"{excluded_count:,} videos were left out, as their present files have no features.")
    return result


def open_head_features(job: FitJob, *, use_change: bool) -> Features:
    """Return `appearance` and, with `use_change`, the change features of the job's first feature set."""
    ids, (name, frames) = job.catalog.ids, next(iter(job.features.items()))
    names = [APPEARANCE, *(CHANGE_FEATURES if use_change else ())] if job.columns.targets else []
    stored = StoredFeatures(len(ids), ids=ids, sets={name: frames}, model=SemanticModel(), stored_names=names)
    byte_count = len(ids) * 4 * frames.width * (3 if use_change else 1)
    return Features(len(ids), stored.read(names)) if byte_count <= MAX_PRELOADED_BYTES else stored


def _execute_tuning(job: FitJob, settings: TuneSettings, result: FitResult) -> list[FittedTarget]:
    from tuning.grid import GridSearch  # loads Ray

    names = list(job.features)
    if settings.text:
        names += [WORDS, SENTENCES] if settings.encoder else [WORDS]
    if settings.text and settings.encoder:
        result.resolved_settings["pinned_encoder"] = find_backbone(settings.encoder).pinned_name
    temporal_sets = [name for name, s in job.features.items() if s.is_temporal and s.spec.role != "words"]
    if temporal_sets and not settings.preset:
        names += [f"{temporal_sets[0]} {statistic}" for statistic in (ORDER, PACE)]
    features = StoredFeatures(
        len(job.catalog),
        ids=job.catalog.ids,
        sets=job.features,
        stored_names=names,
        texts=job.columns.texts or (),
        text_encoder=settings.encoder,
        device=settings.device,
        sentence_cache=job.workspace.sentence_cache,
    )
    search = GridSearch(job.log_directory, settings.worker_limit, settings.verbose)
    fitted = fit_targets(features, job.columns.targets, job.split, settings=settings, search=search)

    for target in fitted:
        ranked = target.held_out[["predicted", "score"]].sort_values("predicted", kind="stable")
        records = [{"video": job.catalog.ids[row], **cells} for row, cells in ranked.to_dict("index").items()]
        count = max(min(_EXTREME_VIDEO_COUNT, len(records) // 2), 1)
        target.details.update(highest=records[::-1][:count], lowest=records[:count])
    details = {target.estimator.name: target.details for target in fitted}
    result.evaluation.details.update(scores=details, failed_trials=fitted[0].failed_trials)
    result.evaluation.notes.extend(dict.fromkeys(note for target in fitted for note in target.notes))
    result.files |= serialize_scores(target.estimator for target in fitted)
    result.files["grid.parquet"] = pd.concat(target.grid for target in fitted).to_parquet(index=False)
    result.is_complete = not fitted[0].failed_trials
    return fitted


def _execute_training(job: FitJob, settings: TrainSettings, result: FitResult) -> list[FittedTarget]:
    metrics, notes, details = result.evaluation.figures, result.evaluation.notes, result.evaluation.details
    # As in the paper, its variants are measured by a classifier on their embedding alone.
    is_paper_variant = bool(settings.text) and settings.chosen_variant != "semnet"
    frames = next(iter(job.features.values()))
    use_change = bool(job.columns.targets) and not is_paper_variant and frames.is_temporal
    networks = _train_networks(job, settings, use_change, result)
    folds = networks.read_outputs(settings.chosen_variant) if networks else []
    features = open_head_features(job, use_change=use_change)
    fitted = fit_targets(features, job.columns.targets, job.split, fold_outputs=folds)
    heads = [cast(Head, target.estimator) for target in fitted]
    result.files |= networks.serialize(heads) if networks else SemanticModel(heads=heads).serialize()

    details |= {"targets": {}, "galleries": []}
    for head, table in zip(heads, (target.held_out for target in fitted), strict=True):
        if len(table):
            _add_zero_shot_baseline(job, table)
            details["targets"][head.name] = ClassCounts.from_table(table).summarize() | {
                "views": sorted(head.feature_names - {NETWORK}),
                "network_share": max(probe.network_share for probe in head.probes),
                **({"band_starts": head.rating.bands.starts.tolist()} if head.rating else {}),
            }
    if networks and (ranks := rank_held_out(networks.corpus, folds)) is not None:
        metrics += compute_retrieval_metrics(str(settings.text), ranks, job.split.groups)
        result.files["held-out-ranks.parquet"] = _serialize_rows(job, ranks)
        details["galleries"] = ranks.groupby("round").size().tolist()
        notes.append(describe_gallery(str(settings.text), ranks))
    if settings.compare:
        variants = _compare_variants(job, features, networks)
        if use_change:
            variants["blend"] = _measure_targets(job, fitted) + metrics
        details["comparison"] = {name: list(map(asdict, values)) for name, values in variants.items()}
        notes.append(format_variant_table(details["comparison"]))
    return fitted


def _train_networks(
    job: FitJob, settings: TrainSettings, use_change: bool, result: FitResult
) -> TrainedNetworks | None:
    is_requested = not settings.text and bool(settings.compare or settings.variant)
    learns_targets = (use_change or is_requested) and settings.epochs > 0
    if not (settings.text or learns_targets):
        return None
    from reelray.embedding.networks import train_networks  # loads torch

    if settings.force:
        job.workspace.training_cache.delete()
    notes, details = result.evaluation.notes, result.evaluation.details
    corpus, best_trial = job.build_corpus(), None
    if isinstance(settings, SweepSettings):
        from reelray.embedding.sweep import run_sweep  # loads Ray Tune

        best_trial, summary = run_sweep(corpus, settings, job.log_directory)
        notes += summary.notes
        details |= summary.details
        result.is_complete = len(details["sweep"]) == settings.trials
    targets = job.columns.targets if learns_targets else []
    networks = train_networks(corpus, targets, job.log_directory, best_trial)
    if best_epochs := networks.read_best_epochs():
        details["training"] = {"variant": settings.chosen_variant, "best_epochs": best_epochs}
        if best_epochs[-1] == 0:
            notes.append(
                "Training for search never improved on its start by more than chance, so the start was kept."
            )
        elif count := best_epochs.count(0):
            notes.append(
                f"In {count} of the held-out rounds, training for search never improved on its start."
            )
    return networks


def _compare_variants(
    job: FitJob, features: Features, networks: TrainedNetworks | None
) -> dict[str, list[MetricResult]]:
    """Measure the rows of the paper's Table 1 on the evaluated folds."""

    def measure_variant(folds: Sequence[FoldOutputs], use_change: bool = False) -> list[MetricResult]:
        fitted = fit_heads(features, job.columns.targets, job.split, folds, use_change, "Comparing")
        metrics = _measure_targets(job, fitted)
        if networks and (ranks := rank_held_out(networks.corpus, folds)) is not None:
            metrics += compute_retrieval_metrics(str(job.settings.text), ranks, job.split.groups)
        return metrics

    untrained = list(map(FoldOutputs, Folds.from_split(job.split).evaluated_masks))
    results = {"untrained mean": measure_variant(untrained)}
    if ORDER in features.names:
        results["mean and change"] = measure_variant(untrained, use_change=True)
    if networks:
        variants = networks.text_runs or networks.target_runs
        results |= {name: measure_variant(networks.read_outputs(name, isolate=True)) for name in variants}
    return results


def _measure_targets(job: FitJob, fitted: Sequence[FittedTarget]) -> list[MetricResult]:
    tables = {target.estimator.name: target.held_out for target in fitted if len(target.held_out)}
    return [m for name, table in tables.items() for m in compute_metrics(name, table, job.split.groups)]


def _add_zero_shot_baseline(job: FitJob, table: pd.DataFrame) -> None:
    """Add a zero-shot column to a label's `table` with no mean-frame one, if the backbone encodes text."""
    features = next(iter(job.features.values()))
    classes = [column.removeprefix("p_") for column in table if column.startswith("p_")]
    has_baseline = MEAN_FRAME in table or "rating" in table
    if not has_baseline and len(classes) <= _MAX_ZERO_SHOT_CLASSES and has_text_encoder(features.spec):
        ids = [job.catalog.ids[row] for row in table.index]
        probabilities = predict_zero_shot(features, ids, classes, job.settings.device)
        table[ZERO_SHOT] = [classes[index] for index in probabilities.argmax(axis=1)]


def _serialize_rows(job: FitJob, table: pd.DataFrame) -> bytes:
    ids = [job.catalog.ids[row] for row in table.index]
    return table.set_axis(ids).reset_index(names="video").to_parquet()
