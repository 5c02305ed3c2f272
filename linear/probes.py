"""Fit a label or a rating: kernel ridge regression, calibrated by cross-validation."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from linear.change import CHANGE_FEATURES, ORDER, PACE, SPREAD
from linear.heads import Head, Probe, compute_log_probabilities
from linear.interface import APPEARANCE, Arrays, Features
from linear.moments import Basis, compute_moments, fit_kernel_ridge_cv
from linear.ridge import NystromMap, compute_cv_errors
from linear.targets import EncodedTarget, Outputs
from linear.uncertainty import compute_interval_offsets, is_significant_improvement

MAX_LANDMARKS = 3072  # up to this many rows the fit is exact; beyond it, Nyström's approximation
PENALTIES = (0.03, 0.1, 0.5, 2.0, 8.0, 32.0)
FOLD_COUNT = 12  # for choosing the feature weights
_PENALTY_FOLD_COUNT = 3
_MAX_SAMPLED_ROWS = 16_384  # that scale the features, choose the penalty and calibrate. All rows are fitted.
_MAX_CALIBRATION_CELLS = 2**20  # rows times classes
_MIN_THRESHOLD = 0.2  # below it, F1 is maximized by giving a rare class to nearly every video

type FeatureWeights = Mapping[str, float]
_APPEARANCE_WEIGHTS: tuple[FeatureWeights, ...] = ({APPEARANCE: 1}, {APPEARANCE: 0.35})
_TEMPORAL_WEIGHTS: tuple[FeatureWeights, ...] = (
    {APPEARANCE: 0.35, ORDER: 0.07},
    {APPEARANCE: 0.3, ORDER: 0.25},
    {APPEARANCE: 0.3, ORDER: 0.05, SPREAD: 0.2, PACE: 0.3},
    {APPEARANCE: 0.03, ORDER: 0.5},
    {APPEARANCE: 0.03, SPREAD: 0.1, PACE: 0.4},
)
_WEIGHT_SEARCH_PENALTIES = (0.1, 0.5, 3.0)
_WEIGHT_SEARCH_ROWS = 1200

_NETWORK_FRACTIONS = (0.15, 0.3, 0.5, 0.75, 1)
_NETWORK_SCALES = (0.5, 0.7, 1, 1.4, 2, 3)
_HALF_SHRINKAGE_ROWS = 150
_MIN_NETWORK_FRACTION = 0.05  # less is not worth loading the network for


@dataclass(frozen=True)
class ProbeInputs:
    features: Features  # `appearance` and, with `use_change`, the change features
    folds: np.ndarray  # (rows,), below FOLD_COUNT
    use_change: bool = False
    texts: np.ndarray | None = None  # (rows, width) in the space of `appearance`: extra examples, or zeros
    map_chunks: Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]] = map


class NetworkOutputs(NamedTuple):
    """The outputs of a network that was trained on the same rows as a head."""

    values: np.ndarray  # (rows, the outputs of all targets)
    start: int  # the head's first column
    validation_rows: np.ndarray  # that the network was not trained on
    is_exclusive: bool = False  # give the probe no weight, to measure the network alone


class FittedProbe(NamedTuple):
    probe: Probe
    rows: np.ndarray  # a sample of the training rows
    cv_scores: np.ndarray  # their out-of-fold scores


def fit_head(target: EncodedTarget, inputs: ProbeInputs, network: NetworkOutputs | None = None) -> Head:
    """Fit on `target.rows`, and blend `network` in where that lowers the validation loss."""
    classes, *numbers = target.outputs
    classifier = _blend_network(fit_classifier(inputs, classes, target.rows), classes, network)
    if classes.kind == "one class":
        # Halfway to equal priors: calibrated ones favor common classes more than F1 rewards.
        classifier = replace(classifier, bias=classifier.bias - classes.compute_prior(target.rows) / 2)
    if not numbers:
        return Head(target.name, target.classes, classifier)
    fitted = fit_probe(inputs, numbers[0], target.rows)
    offsets = compute_interval_offsets((numbers[0].to_dense(fitted.rows) - fitted.cv_scores)[:, 0])
    network = network and network._replace(start=network.start + classes.width)
    regressor = _blend_network(fitted, numbers[0], network)
    return Head(target.name, target.classes, classifier, target.rating, regressor, offsets)


def fit_probe(inputs: ProbeInputs, outputs: Outputs, rows: np.ndarray) -> FittedProbe:
    """Fit kernel ridge regression to `outputs` on the row indices `rows`, a chunk at a time."""
    frequencies = None if outputs.kind == "number" else outputs.compute_frequencies(rows)
    sample = np.random.default_rng(0).permutation(rows)[:_MAX_SAMPLED_ROWS]
    names = [APPEARANCE, *(CHANGE_FEATURES if inputs.use_change else ())]
    arrays = inputs.features.take(sample).read_arrays(names)
    Y = _standardize_outputs(outputs.take(sample), frequencies)
    weights = _choose_feature_weights(arrays, Y, inputs.folds[sample])
    scalers = {name: _fit_scaler(arrays[name]) for name in weights}
    center = np.concatenate([center for center, _ in scalers.values()])
    scale = np.concatenate([scale / weights[name] ** 0.5 for name, (_, scale) in scalers.items()])
    probe = Probe(center, scale, np.empty(0), np.empty(0), np.zeros(outputs.width), views=tuple(weights))

    X = probe.standardize(arrays).astype(np.float32, copy=False)
    text_rows, texts = _make_text_examples(inputs.texts, rows, len(center), weights[APPEARANCE])
    landmarks = np.concatenate([X[:MAX_LANDMARKS], texts[:MAX_LANDMARKS]])[:MAX_LANDMARKS]
    nystrom = NystromMap.from_centers(landmarks, gamma=1)
    folds = inputs.folds % _PENALTY_FOLD_COUNT
    chunks = ((inputs.features.take(c), outputs.take(c), folds[c]) for c in inputs.features.partition(rows))
    moments: Any = sum(inputs.map_chunks(partial(_read_fold_moments, probe, nystrom, frequencies), chunks))
    if len(text_rows):
        text_Y = _standardize_outputs(outputs.take(text_rows), frequencies)
        moments += _compute_fold_moments(nystrom, texts, text_Y, folds[text_rows])
    coef, cv_scores = fit_kernel_ridge_cv(nystrom, moments, X, Y, folds[sample], PENALTIES)
    return FittedProbe(replace(probe, landmarks=landmarks, weights=coef.astype(float)), sample, cv_scores)


def fit_classifier(inputs: ProbeInputs, outputs: Outputs, rows: np.ndarray) -> FittedProbe:
    """Run `fit_probe` and calibrate its scores to logits."""
    probe, sample, cv_scores = fit_probe(inputs, outputs, rows)
    # An out-of-fold score is paired with the priors of the other folds. Otherwise a large group would make
    # its own class look likely, and the priors would get too much weight.
    folds = inputs.folds % _PENALTY_FOLD_COUNT
    priors = np.array(
        [outputs.compute_prior(rows[folds[rows] != fold]) for fold in range(_PENALTY_FOLD_COUNT)]
    )
    priors = priors[folds[sample]]
    count = _MAX_CALIBRATION_CELLS // outputs.width
    scores = cv_scores[:count].astype(np.float64)
    truth = outputs.to_dense(sample[:count])
    smoothed = (truth * len(rows) + outputs.compute_frequencies(rows)) / (len(rows) + 1)

    def compute_log_loss(parameters: np.ndarray) -> float:
        logits = parameters[0] * scores + parameters[1] * priors[:count] + parameters[2]
        return float(_compute_row_losses(logits, smoothed, outputs.kind).mean())

    bounds = [(0.05, 50), (0, 2), (-10, 10)]
    gain, prior_weight, offset = optimize.minimize(compute_log_loss, [1, 1, 0], bounds=bounds).x
    probe = replace(
        probe, weights=probe.weights * gain, bias=prior_weight * outputs.compute_prior(rows) + offset
    )
    if outputs.kind == "several classes":
        probe = replace(probe, thresholds=_choose_thresholds(cv_scores, outputs.to_dense(sample)))
    return FittedProbe(probe, sample, gain * cv_scores + prior_weight * priors + offset)


def _blend_network(fitted: FittedProbe, outputs: Outputs, network: NetworkOutputs | None) -> Probe:
    """Give the network its best fraction on its validation rows, if the smallest helps significantly."""
    probe, sample, cv_scores = fitted
    if network is None or (mask := np.isin(sample, network.validation_rows)).sum() < 2:
        return probe
    truth = outputs.to_dense(sample[mask])
    logits = network.values[sample[mask], network.start : network.start + outputs.width]
    scale = min(_NETWORK_SCALES, key=lambda s: _compute_row_losses(s * logits, truth, outputs.kind).mean())

    def compute_losses(fraction: float) -> np.ndarray:
        blend = (1 - fraction) * cv_scores[mask] + fraction * scale * logits
        return _compute_row_losses(blend, truth, outputs.kind)

    fraction = float(network.is_exclusive)
    if not fraction and is_significant_improvement(compute_losses(0) - compute_losses(_NETWORK_FRACTIONS[0])):
        # These rows also chose the network's best epoch, which biases its loss more the fewer they are.
        shrinkage = len(truth) / (len(truth) + _HALF_SHRINKAGE_ROWS)
        fraction = shrinkage * min(_NETWORK_FRACTIONS, key=lambda f: compute_losses(f).mean())
    if fraction < _MIN_NETWORK_FRACTION:
        return probe
    probe = replace(probe, weights=probe.weights * (1 - fraction), bias=probe.bias * (1 - fraction))
    return replace(probe, network_start=network.start, network_gain=fraction * scale, network_share=fraction)


def _choose_feature_weights(arrays: Arrays, Y: np.ndarray, folds: np.ndarray) -> FeatureWeights:
    """Cross-validate the weights w of the kernel exp(-sum of w d^2) on the first rows.

    Change features are used only if they improve significantly on appearance alone.
    """
    Y, folds = Y[:_WEIGHT_SEARCH_ROWS], folds[:_WEIGHT_SEARCH_ROWS]
    if len(np.unique(folds)) < 2:
        return _APPEARANCE_WEIGHTS[0]
    distances = {name: _compute_squared_distances(X[: len(Y)]) for name, X in arrays.items()}

    def find_best(candidates: Sequence[FeatureWeights]) -> tuple[FeatureWeights, np.ndarray]:
        results = []
        for weights in candidates:
            kernel = np.exp(-sum(weight * distances[name] for name, weight in weights.items()))
            results += [(weights, compute_cv_errors(kernel, Y, folds, p)) for p in _WEIGHT_SEARCH_PENALTIES]
        return min(results, key=lambda result: result[1].mean())

    static, static_errors = find_best(_APPEARANCE_WEIGHTS)
    if ORDER not in arrays:
        return static
    temporal, temporal_errors = find_best(_TEMPORAL_WEIGHTS)
    return temporal if is_significant_improvement(static_errors - temporal_errors) else static


def _fit_scaler(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a center and scale that give columns equal variance, and rows a mean squared norm of 1."""
    variance = X.var(axis=0, dtype=np.float64)
    # A column that hardly varies in these rows may vary more in others, and must not then dominate.
    damped = variance + (np.median(variance[variance > 0]) / 10 if variance.any() else 1)
    scale = np.sqrt(damped * max((variance / damped).sum(), 1e-6))
    return X.mean(axis=0, dtype=np.float64).astype(np.float32), scale.astype(np.float32)


def _compute_squared_distances(X: np.ndarray) -> np.ndarray:
    center, scale = _fit_scaler(X)
    scaled = ((X - center) / scale).astype(np.float32)
    products = scaled @ scaled.T
    return products.diagonal()[:, None] + products.diagonal() - 2 * products


def _compute_row_losses(scores: np.ndarray, truth: np.ndarray, kind: str) -> np.ndarray:
    if kind == "number":
        return np.square(scores - truth)[:, 0]
    log_likelihood = truth * compute_log_probabilities(scores, multilabel=kind == "several classes")
    if kind == "several classes":
        log_likelihood += (1 - truth) * compute_log_probabilities(-scores, multilabel=True)
    return -log_likelihood.sum(axis=1)


def _standardize_outputs(outputs: Outputs, frequencies: np.ndarray | None) -> np.ndarray:
    """Standardize class indicators, so that rare classes weigh as much as common ones."""
    if frequencies is None:
        return outputs.to_dense()
    return ((outputs.to_dense() - frequencies) / np.sqrt(frequencies * (1 - frequencies))).astype(np.float32)


def _choose_thresholds(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """For calibrated probabilities, the threshold that maximizes F1 is half of that F1."""
    ranked = np.take_along_axis(truth, np.argsort(-scores, axis=0), axis=0)
    f1 = 2 * ranked.cumsum(axis=0) / (np.arange(1, len(truth) + 1)[:, None] + truth.sum(axis=0))
    return np.maximum(f1.max(axis=0) / 2, _MIN_THRESHOLD)


def _read_fold_moments(
    probe: Probe,
    nystrom: NystromMap,
    frequencies: np.ndarray | None,
    chunk: tuple[Features, Outputs, np.ndarray],
) -> np.ndarray:
    features, outputs, folds = chunk
    X = probe.standardize(features.read_arrays(probe.views)).astype(np.float32, copy=False)
    return _compute_fold_moments(nystrom, X, _standardize_outputs(outputs, frequencies), folds)


def _compute_fold_moments(nystrom: NystromMap, X: np.ndarray, Y: np.ndarray, folds: np.ndarray) -> np.ndarray:
    basis = Basis(np.zeros(len(nystrom.centers), np.float32), nystrom)
    return np.stack([compute_moments(basis, X, Y, folds == fold) for fold in range(_PENALTY_FOLD_COUNT)])


def _make_text_examples(
    texts: np.ndarray | None, rows: np.ndarray, width: int, weight: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return some `rows` that have a text, and their standardized texts, with average change features."""
    rows = rows[:0] if texts is None else rows[texts.any(axis=1)[rows]][:_MAX_SAMPLED_ROWS]
    if texts is None or len(rows) < 2:
        return rows[:0], np.empty((0, width), np.float32)
    center, scale = _fit_scaler(texts[rows])
    examples = np.zeros((len(rows), width), np.float32)
    examples[:, : len(center)] = (texts[rows] - center) / scale * weight**0.5
    return rows, examples
