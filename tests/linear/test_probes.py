import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from linear import probes
from linear.change import compute_change_features
from linear.heads import Head
from linear.interface import APPEARANCE, NETWORK, Features
from linear.probes import NetworkOutputs, ProbeInputs, fit_head, fit_probe
from linear.ridge import compute_cv_errors
from linear.targets import Outputs, TargetColumn, encode_target


def make_inputs(videos, texts=None, **arrays):
    features = Features.from_arrays({APPEARANCE: videos} | arrays)
    return ProbeInputs(features, np.arange(len(videos)) % 12, "order" in arrays, texts)


def fit_indicators(videos, indicators):
    target = TargetColumn.from_labels("kind", [tuple(map(str, np.flatnonzero(row))) for row in indicators])
    return fit_head(encode_target(target, np.ones(len(videos), bool)), make_inputs(videos))


def predict_classes(head, videos):
    columns = head.predict(Features.from_arrays({APPEARANCE: videos}))
    return np.array(columns.pop("predicted")), np.column_stack(list(columns.values()))


def make_binary_target(flags):
    return TargetColumn.from_labels("kind", np.where(flags, "yes", "no").tolist())


@pytest.fixture
def points():
    return np.random.default_rng(0).normal(size=(900, 4)).astype(np.float32)


def test_the_regressor_is_kernel_ridge_on_videos_and_texts_together(points, monkeypatch):
    monkeypatch.setattr(probes, "PENALTIES", (0.5,))
    videos, values = points[:100], np.sin(points[:100, 0])
    inputs = make_inputs(videos, texts=videos[::-1] + 3)
    probe = fit_probe(inputs, Outputs("number", values[:, None]), np.arange(100)).probe
    rows = (points - probe.centre) / probe.scale
    oracle = KernelRidge(alpha=0.5, kernel="rbf", gamma=1)
    expected = oracle.fit(np.concatenate([rows[:100], rows[:100][::-1]]), np.tile(values, 2)).predict(
        rows[100:]
    )
    assert expected.std() > 0.1
    np.testing.assert_allclose(probe.decision_function({APPEARANCE: points[100:]})[:, 0], expected, atol=5e-3)


def test_one_inverse_gives_the_errors_of_every_fold(points):
    kernel, targets = np.exp(points[:60] @ points[:60].T / 8).astype(float), points[60:120, :2]
    folds = np.arange(60) % 7
    predicted = cross_val_predict(
        KernelRidge(0.3, kernel="precomputed"), kernel, targets, cv=PredefinedSplit(folds)
    )
    expected = np.square(predicted - targets).sum(axis=1)
    np.testing.assert_allclose(compute_cv_errors(kernel, targets, folds, 0.3), expected, rtol=1e-5)


def test_nystrom_fit_is_accurate_with_columns_of_any_scale(points, monkeypatch):
    monkeypatch.setattr(probes, "MAX_LANDMARKS", 100)
    videos = np.column_stack([points * [1, 1, 1000, 1] + 5000, np.zeros(900)])
    classes = (points[:, 0] * points[:, 1] > 0).astype(int)
    head = fit_indicators(videos[:600], np.eye(2, dtype=bool)[classes[:600]])
    predicted, probabilities = predict_classes(head, videos[600:])
    assert len(head.classifier.landmarks) == 100
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-6)
    assert (predicted.astype(int) == classes[600:]).mean() > 0.88


def test_probabilities_of_several_classes_are_calibrated(points):
    true = 1 / (1 + np.exp(-2 * points[:, :3] + [0, 1, 2]))
    indicators = np.random.default_rng(1).random(true.shape) < true
    indicators[~indicators.any(axis=1), 0] = True
    head = fit_indicators(points[:600], indicators[:600])
    predicted, probabilities = predict_classes(head, points[600:])
    assert np.abs(probabilities - true[600:])[:, 1:].mean() < 0.07
    assert {len(names.split("|")) for names in predicted} == {1, 2, 3}


@pytest.mark.parametrize("spread", [0, 1])
def test_uninformative_features_predict_the_majority_with_low_confidence(points, spread):
    target = encode_target(make_binary_target(np.arange(600) % 5 == 0), np.ones(600, bool))
    head = fit_head(target, make_inputs(points[:600] * spread))
    majority = predict_classes(head, points[600:] * spread)[1][:, 0]
    assert (majority > 0.5).mean() > 0.99 and majority.max() < 0.85


def test_a_single_row_can_be_fitted(points):
    head = fit_indicators(points[:1], np.ones((1, 1), dtype=bool))
    assert predict_classes(head, points[:2])[1].tolist() == [[1], [1]]


@pytest.mark.parametrize(("cue", "feature_name"), [("look", None), ("direction", "order"), ("speed", "pace")])
def test_temporal_features_are_used_only_when_informative(cue, feature_name):
    random = np.random.default_rng(0)
    flags = random.random(500) < 0.5
    sign = np.where(flags, 1, -1)[:, None, None]
    frames = random.normal(size=(500, 1, 16)) + random.normal(size=(500, 6, 16)) * (
        0.3 + 0.1 * sign * (cue == "speed")
    )
    frames[:, :, :4] += sign * {"look": 1, "direction": np.linspace(-0.5, 0.5, 6)[:, None], "speed": 0}[cue]
    frames = frames.astype(np.float32)
    arrays = {APPEARANCE: frames.mean(axis=1)} | compute_change_features(
        frames.reshape(-1, 16), np.arange(501) * 6
    )
    head = fit_head(
        encode_target(make_binary_target(flags), np.arange(500) < 300),
        make_inputs(arrays[APPEARANCE], **arrays),
    )
    assert feature_name in head.feature_names if feature_name else head.feature_names == {APPEARANCE}
    predicted = np.array(head.predict(Features.from_arrays(arrays))["predicted"]) == "yes"
    assert np.mean(predicted[300:] == flags[300:]) > 0.9


@pytest.mark.parametrize("is_informative", [True, False])
def test_a_network_is_blended_in_only_if_it_helps(points, is_informative):
    flags = points[:, 0] + points[:, 1] > 0
    logit = 2 * points[:, 1 if is_informative else 2]
    outputs = np.column_stack([points[:, 3], -logit, logit])
    inputs = make_inputs(points[:, :1], **{NETWORK: outputs})
    target = encode_target(make_binary_target(flags), np.arange(900) < 600)
    head = fit_head(target, inputs, NetworkOutputs(outputs, 1, np.arange(300)))
    restored = Head.from_state_dict(*head.to_state_dict())
    accuracy = np.mean(
        (np.array(restored.predict(inputs.features)["predicted"]) == "yes")[600:] == flags[600:]
    )
    assert (NETWORK in head.feature_names, accuracy > 0.85) == (is_informative, is_informative)
