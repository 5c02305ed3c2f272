import numpy as np
import pytest

from linear.change import ORDER, PACE, SPREAD, compute_change_features


def compute_features(videos):
    return compute_change_features(np.concatenate(videos), np.cumsum([0, *map(len, videos)]))


@pytest.mark.parametrize("seed", range(5))
def test_features_match_a_per_video_calculation(seed):
    random = np.random.default_rng(seed)
    videos = [random.normal(size=(length, 5)).astype(np.float32) + 3 for length in random.integers(2, 40, 12)]
    features = compute_features(videos)
    for row, video in enumerate(videos):
        scaled = video / np.linalg.norm(video, axis=1).mean()
        time = np.arange(len(video))
        np.testing.assert_allclose(
            features[ORDER][row], np.polyfit(time / time.std(), scaled, 1)[0], atol=1e-5
        )
        np.testing.assert_allclose(features[SPREAD][row] ** 2, scaled.std(axis=0), atol=1e-5)
        step = np.linalg.norm(np.diff(scaled, axis=0), axis=1).mean()
        assert features[PACE][row, 0] == pytest.approx(np.log(step + 1e-3), abs=1e-4)
        np.testing.assert_allclose(features[PACE][row], compute_features([video * 7])[PACE][0], atol=1e-4)
    np.testing.assert_allclose(
        compute_features([video[::-1] for video in videos])[ORDER], -features[ORDER], atol=1e-6
    )


def test_single_frame_static_and_zero_videos_have_equal_features():
    frame = np.ones((1, 3), np.float32)
    for feature in compute_features([frame, frame.repeat(9, axis=0), np.zeros((2, 3), np.float32)]).values():
        np.testing.assert_allclose(feature, feature[[0, 0, 0]], atol=1e-3)
