import numpy as np

from linear.pooling import normalize_rows
from semnet.retrieval import compute_hub_penalties, compute_ranks, sample_text_bank


def test_ranks_match_a_sort(monkeypatch):
    monkeypatch.setattr("semnet.retrieval._BLOCK_CELLS", 200)
    random = np.random.default_rng(0)
    queries, gallery, text_ids = random.normal(size=(30, 4)), random.normal(size=(30, 4)), np.arange(30) % 25
    expected = [
        1 + text_ids[np.argsort(-gallery @ query)].tolist().index(text_id)
        for query, text_id in zip(queries, text_ids, strict=True)
    ]
    assert compute_ranks(queries, gallery, text_ids).tolist() == expected


def test_a_collapsed_model_ranks_last():
    for value in (1.0, np.nan):
        collapsed = np.full((5, 3), value)
        assert compute_ranks(collapsed, collapsed, np.arange(5)).tolist() == [5] * 5


def test_hub_penalty_demotes_a_video_near_every_text():
    random = np.random.default_rng(0)
    texts = normalize_rows(random.normal(size=(400, 32)) + 0.7)
    videos = normalize_rows(texts[:50] + 0.2 * random.normal(size=(50, 32)))
    videos[0] = normalize_rows(texts.mean(axis=0))
    scores = texts[1:50] @ videos.T
    penalized = scores - compute_hub_penalties(videos, sample_text_bank(texts[50:]))
    assert (penalized.argmax(axis=1) == 0).sum() < (scores.argmax(axis=1) == 0).sum() / 2
    assert sample_text_bank(texts[:199]) is None
