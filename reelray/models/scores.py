"""Fit scores: search each feature's models and the ensemble's weights, then refit on every row."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cluster.chunks import map_chunks
from footage.catalog.splits import Split
from footage.errors import InputError, ReelrayError
from footage.progress import show_progress
from linear.design import CenteredFeature
from linear.ensemble import Ensemble
from linear.folds import Folds
from linear.interface import SENTENCES, WORDS, Features, is_temporal
from linear.models import Candidate, list_candidates
from linear.moments import SQUARED_LOSS_MODELS, Basis, compute_moments, fit_from_moments
from linear.names import ModelName
from linear.predictor import Member, ScoreModel
from linear.problem import Problem
from linear.scales import ScoreScale
from linear.selection import Selection, TunedScore
from linear.targets import TargetColumn
from linear.uncertainty import compute_interval_offsets
from linear.weights import has_significant_partial_correlation
from reelray.models.explanation import explain_search, predict_baselines, tabulate_grid
from reelray.models.metrics import FittedTarget
from reelray.settings.tune import TuneSettings
from tuning.ensembles import search_weights
from tuning.grid import GridSearch, SerialSearch
from tuning.regularization import search_regularization

MAX_TUNED_ROWS = 100_000  # more would change no setting, and need not fit in memory
_MIN_FIT_ROWS = 3
_ORIGIN_ROWS = 1000


def fit_scores(
    features: Features,
    targets: Sequence[TargetColumn],
    split: Split,
    settings: TuneSettings,
    search: GridSearch | None,
) -> list[FittedTarget]:
    """See `reelray.models.fit.fit_targets`."""
    rows = _sample_rows(targets)
    is_sample = len(rows) < int(np.any([target.labeled_mask for target in targets], axis=0).sum())
    folds = Folds.from_split(split.take(rows), nested=settings.nested)
    scales = {t.name: _fit_scale(t, rows, folds, may_rank=not settings.preset) for t in targets}
    scaled = [
        replace(t, values=scales[t.name].transform(t.values), weights=t.sample_weights) for t in targets
    ]
    sample = [target.take(rows) for target in scaled]
    notes = []
    if is_sample:
        notes.append(
            f"Settings and figures come from {len(rows):,} of the videos, drawn at random. The saved models "
            "of feature sets are fitted on all of them, unless they are svr or lasso-logistic."
        )
    sample_features = features.take(rows) if len(rows) < features.row_count else features
    problems, terms = _build_problems(sample_features, sample, folds, settings.seed, notes)
    grid = {}
    for name in features.names:
        term_count = len(terms) if name == WORDS else 0
        for candidate in list_candidates(name, _choose_models(settings, name, is_sample), term_count):
            grid[candidate] = candidate.extend_grid(term_count)
    for name, by_feature in problems.items():
        if not any(candidate.feature in by_feature for candidate in grid):
            raise InputError(
                f"There is nothing to predict {name!r} from. Extract or import features, "
                "or give --text a column with captions for more of the videos."
            )

    selections, failures = search_regularization(search or SerialSearch(), problems, grid)
    if not all(selection.validations for selection in selections.values()):
        trial, error = next(iter(failures.items()))
        raise ReelrayError(f"Every trial of a score failed, such as {trial!r}: {error}")
    uniform = {
        target.name: _make_uniform_ensembles(target, selections[target.name], folds) for target in sample
    }
    member_names = {name: [winner.feature for winner in s.select_winners()] for name, s in selections.items()}
    ensembles, weight_failures = search_weights(search or SerialSearch(), uniform, member_names)
    failures |= weight_failures
    notes += [f"The trial {trial!r} failed: {error}" for trial, error in failures.items()]

    fitted = []
    for target, scaled_target, sampled in zip(targets, scaled, sample, strict=True):
        name, scale = target.name, scales[target.name]
        tuned = TunedScore(
            name, sampled.values, sampled.labeled_mask, folds, selections[name], ensembles[name]
        )
        members = []
        for winner, weight in zip(tuned.selection.select_winners(), tuned.ensembles[-1].weights, strict=True):
            problem, alpha = problems[name][winner.feature], tuned.selection.validations[winner].get_alpha()
            members.append(_fit_member(problem, winner, alpha, terms))
            can_refit = winner.model in SQUARED_LOSS_MODELS and winner.feature not in (WORDS, SENTENCES)
            if is_sample and weight and can_refit:
                members[-1] = _refit_member(members[-1], problem, winner, alpha, features, scaled_target)
        predicted = tuned.predict_held_out()
        errors = (tuned.y - predicted)[np.isfinite(predicted)]
        ends = scale.inverse_transform(np.add.outer([0, *compute_interval_offsets(errors)], predicted))
        with threadpool_limits(1):  # many small products, on which BLAS threads only wait for each other
            details, search_notes = explain_search(
                tuned, problems[name].get(WORDS), terms, split.groups[rows]
            )
        baselines, baseline_notes = predict_baselines(
            tuned, scale, features, with_paper=settings.preset == "paper"
        )
        if scale.knots is not None:
            search_notes.insert(
                0, "the scores are skewed, so their ranks were fitted, and a prediction is a median."
            )
        columns = {"score": target.values[rows], **dict(zip(("predicted", "low", "high"), ends, strict=True))}
        held_out = pd.DataFrame(columns | baselines, rows).dropna(subset="predicted")
        model = ScoreModel(name, members, tuned.ensembles[-1], errors, scale)
        all_notes = [*notes, *(f"{name}: {note}" for note in search_notes + baseline_notes)]
        fitted.append(FittedTarget(model, held_out, all_notes, details, tabulate_grid(tuned), failures))
    return fitted


def _sample_rows(targets: Sequence[TargetColumn]) -> np.ndarray:
    """Return all rows, or a weighted sample that favors the rows of a rare score."""
    if len(targets[0].values) <= MAX_TUNED_ROWS:
        return np.arange(len(targets[0].values))
    weights = np.sum([target.labeled_mask / target.labeled_mask.sum() for target in targets], axis=0)
    rows = np.flatnonzero(weights)
    keys = np.random.default_rng(0).exponential(size=len(rows)) / weights[rows]
    return np.sort(rows[np.argsort(keys)[:MAX_TUNED_ROWS]])


def _fit_scale(target: TargetColumn, rows: np.ndarray, folds: Folds, *, may_rank: bool) -> ScoreScale:
    """Return normal ranks if the training scores are skewed. Raises InputError if the folds are too small."""
    labeled_mask = target.labeled_mask[rows]
    if _count_smallest_fit(labeled_mask, folds) < _MIN_FIT_ROWS:
        raise InputError(
            f"The videos with a score in {target.name!r} fall in too few groups to cross-validate. "
            "Add videos, or choose a finer --group or a --split with more training rows."
        )
    if (labeled_mask & folds.held_out_mask).sum() < _MIN_FIT_ROWS:
        raise InputError(
            f"Under {_MIN_FIT_ROWS} test videos have a score in {target.name!r}. "
            "Score more of them, or give --nested to hold out every video in turn."
        )
    scale = ScoreScale.fit(target.values[rows[labeled_mask & folds.train_masks[-1]]])
    if may_rank and scale.knots is not None:
        return scale
    return ScoreScale.fit(target.values[target.labeled_mask], ranked=False)


def _count_smallest_fit(mask: np.ndarray, folds: Folds) -> int:
    exclusions = (parts for fold in folds.outer_folds for parts in fold.list_fits())
    return min(int((mask & ~folds.get_mask(parts)).sum()) for parts in exclusions)


def _build_problems(
    features: Features, targets: Sequence[TargetColumn], folds: Folds, seed: int, notes: list[str]
) -> tuple[dict[str, dict[str, Problem]], list[str]]:
    """Return the problems by score and feature, and the caption terms. Appends to `notes`."""
    problems: dict[str, dict[str, Problem]] = {target.name: {} for target in targets}
    terms: list[str] = []
    for name, matrix in features.read(features.names).items():
        if not matrix.present.any():
            notes.append(f"No video has {name}, so they were not used.")
            continue
        if " " not in name and not matrix.present.all():
            notes.append(f"Only {matrix.present.sum():,} of the {features.row_count:,} videos have {name}.")
        terms += matrix.terms
        is_copy = name not in features.matrices
        centered = CenteredFeature.from_matrix(matrix.X, matrix.present, in_place=is_copy)
        by_weights: dict[bytes, CenteredFeature] = {}  # scores with equal weights share their Gram matrices
        for target in targets:
            weights = target.sample_weights * matrix.present
            if _count_smallest_fit(weights > 0, folds) < _MIN_FIT_ROWS:
                notes.append(f"{target.name}: too few videos have {name}, which were not used.")
                continue
            if (key := weights.tobytes()) not in by_weights:
                by_weights[key] = centered.with_moments(weights, folds.parts)
            problems[target.name][name] = Problem(by_weights[key], target.values, weights, folds, seed)
    return problems, terms


def _choose_models(settings: TuneSettings, feature: str, is_sample: bool) -> tuple[ModelName, ...]:
    """Temporal features often add nothing, so only the fastest models are tried on them."""
    models = settings.chosen_models
    if is_temporal(feature):
        return tuple(model for model in models if model in ("ridge", "kernel-ridge")) or models
    if is_sample and not (settings.models or settings.preset):
        return tuple(model for model in models if model in SQUARED_LOSS_MODELS)
    return models


def _make_uniform_ensembles(target: TargetColumn, selection: Selection, folds: Folds) -> list[Ensemble]:
    """Return an ensemble for each outer fold, without temporal members that add nothing significant."""
    ensembles = []
    for index, train_mask in enumerate(folds.train_masks):
        rows = train_mask & target.labeled_mask
        deviations, y = selection.get_deviations(index)[:, rows], target.values[rows]
        temporal = np.array([is_temporal(winner.feature) for winner in selection.select_winners(index)])
        is_used = np.ones(len(deviations), bool)
        if not temporal.all():
            others = deviations[~temporal]
            is_used[temporal] = [
                has_significant_partial_correlation(d, others, y) for d in deviations[temporal]
            ]
        deviations[~is_used] = 0  # so that they never get weight
        ensembles.append(Ensemble(deviations, y, is_used / is_used.sum()))
    return ensembles


def _fit_member(problem: Problem, candidate: Candidate, alpha: float, terms: Sequence[str]) -> Member:
    fitted = problem.fit(candidate, np.array([alpha]))
    path = fitted.path.shift_origin(problem.feature.origin) if fitted.columns is None else fitted.path
    vocabulary = () if fitted.columns is None else tuple(terms[column] for column in fitted.columns)
    return Member(candidate.feature, f"{candidate} alpha={alpha:.3g}", vocabulary, fitted.mean, path)


def _refit_member(
    member: Member,
    problem: Problem,
    candidate: Candidate,
    alpha: float,
    features: Features,
    target: TargetColumn,
) -> Member:
    """Refit a member of the sample in `problem` on every row of `features`, a chunk at a time."""
    sampled_rows = np.flatnonzero(problem.weights)
    sample = problem.feature.X[sampled_rows[:_ORIGIN_ROWS]] + problem.feature.origin
    basis = Basis.from_path(member.path, sample)
    row_chunks = features.partition(np.arange(features.row_count))
    chunks = ((features.take(rows), target.take(rows)) for rows in row_chunks)
    moments = np.zeros(())
    with show_progress(f"Fitting {member.feature} on every row", features.row_count, "rows") as advance:
        results = map_chunks(partial(_read_moments, basis, member), chunks)
        for rows, part in zip(row_chunks, results, strict=True):
            moments = moments + part
            advance(len(rows))
    # More rows need less regularization, by the rule that positions the grid.
    row_count = round(len(sampled_rows) * moments[-1, -1] / problem.weights.sum())
    alphas = [candidate.make_alphas(count, len(basis.origin))[0] for count in (row_count, len(sampled_rows))]
    alpha *= float(alphas[0] / alphas[1])
    path = fit_from_moments(candidate, alpha, basis, moments)
    path = replace(path, offset=path.offset + member.mean)
    return replace(member, settings=f"{candidate} alpha={alpha:.3g}", path=path)


def _read_moments(basis: Basis, member: Member, chunk: tuple[Features, TargetColumn]) -> np.ndarray:
    features, target = chunk
    matrix = features.read([member.feature])[member.feature]
    weights = target.sample_weights * matrix.present
    return compute_moments(basis, matrix.X, target.values[:, None] - member.mean, weights)
