"""Search and embeddings with real CLIP weights, on clips that cut from one photograph to another."""

import itertools
import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from skimage import data

import reelray
from footage.errors import InputError, VideoError
from reelray.embedding.corpus import StoredExamples, read_sequences
from reelray.embedding.sentences import update_sentence_cache
from reelray.retrieval.searcher import Searcher
from reelray.workspace.feature_sets import open_feature_set
from reelray.workspace.layout import Workspace
from tests.support.processes import run_cli
from tests.support.videos import load_photograph, write_video

SUBJECTS = {"cat": "a cat", "rocket": "a rocket", "coffee": "a cup of coffee", "astronaut": "an astronaut"}
NICKNAMES = {"cat": "alpha", "rocket": "bravo", "coffee": "charlie", "astronaut": "delta"}


def write_slideshow(path, *names):
    """Write a clip that shows each of the scikit-image photographs `names` for one second."""
    images = [Image.fromarray(getattr(data, name)()).convert("RGB").resize((160, 128)) for name in names]
    return write_video(path, list(map(np.asarray, images)), rate=1)


@pytest.fixture(scope="module")
def extracted(tmp_path_factory):
    root = tmp_path_factory.mktemp("search")
    (root / "clips").mkdir()
    for pair in [*itertools.permutations(SUBJECTS, 2), ("cat", "brick")]:
        write_slideshow(root / f"clips/{'-'.join(pair)}.mp4", *pair)
    reelray.extract(root / "clips", workspace=root / "plain", backbone="clip", views=1)
    return root


@pytest.fixture(scope="module")
def trained(extracted):
    """The clip of bricks is not in the catalog, and a clip of a page is extracted only afterwards."""
    root, pairs = extracted, list(itertools.permutations(SUBJECTS, 2))
    workspace = shutil.copytree(root / "plain", root / "ws")
    rows = [(f"{a}-{b}.mp4", f"{SUBJECTS[a]}. Then {SUBJECTS[b]}.") for a, b in pairs]
    pd.DataFrame(rows, columns=["video", "caption"]).to_csv(root / "clips/catalog.csv", index=False)
    result = reelray.train(root / "clips/catalog.csv", workspace=workspace, text="caption", epochs=3)
    reelray.search("a cat", workspace=workspace)
    reelray.extract(write_slideshow(root / "late.mp4", "page"), workspace=workspace)
    return workspace, result


@pytest.fixture(params=["before training", "after"])
def workspace(request, extracted):
    return request.getfixturevalue("trained")[0] if request.param == "after" else extracted / "plain"


def test_a_text_query_finds_the_matching_videos_and_timestamps(workspace):
    hits = reelray.search("a cup of coffee", workspace=workspace, top=6).hits
    expected_seconds = [hit.video.removesuffix(".mp4").split("-").index("coffee") for hit in hits]
    assert [hit.seconds for hit in hits] == expected_seconds
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)


def test_videos_without_text_are_found_even_if_extracted_later(trained):
    workspace, _ = trained
    cases = [("a brick wall", "cat-brick.mp4", 1), ("a page of printed text", "late.mp4", 0)]
    for query, video, seconds in cases:
        result = json.loads(run_cli("search", query, "-w", workspace, "--top", 1, "--json").stdout)
        assert [(hit["video"], hit["seconds"]) for hit in result["hits"]] == [(video, seconds)]
        assert result["searched"] == 14


def test_like_takes_an_id_or_a_new_file_without_storing_it(workspace, tmp_path):
    by_id = reelray.search(like="cat-coffee.mp4", workspace=workspace, top=2)
    file = write_slideshow(tmp_path / "new.mp4", "cat", "coffee")
    by_file = reelray.search(like=file, workspace=workspace, top=2)
    expected = {"cat-coffee.mp4", "coffee-cat.mp4"}
    assert {hit.video for hit in by_id.hits} == {hit.video for hit in by_file.hits} == expected
    assert by_id.searched == by_file.searched


def test_embeddings_are_unit_rows_in_order_that_agree_with_a_search(workspace, extracted):
    names = ["rocket-cat.mp4", "astronaut-coffee.mp4", "cat-brick.mp4"]
    pd.DataFrame({"video": names}).to_csv(extracted / "clips/some.csv", index=False)
    videos = reelray.embed_videos(extracted / "clips/some.csv", workspace=workspace)
    texts = reelray.embed_texts(["Bricks. A wall of them.", "a rocket"], workspace=workspace)
    np.testing.assert_allclose(np.linalg.norm([*videos, *texts], axis=1), 1, rtol=1e-5)
    scores = {hit.video: hit.score for hit in reelray.search("a rocket", workspace=workspace, top=99).hits}
    assert (videos @ texts[1]).argmax() == np.argmax([scores[name] for name in names]) == 0
    assert (videos @ texts[0]).argmax() == 2
    assert len(reelray.embed_texts([], workspace=workspace)) == 0


def test_a_query_embedding_matches_the_network_without_importing_torch_or_ray(trained, tmp_path):
    workspace, text = Workspace(trained[0]), "A cat. Then a rocket."
    store = update_sentence_cache([text], "clip", "cpu", workspace.cache / "test")
    model = Searcher(workspace).model
    np.testing.assert_allclose(
        model.embed_texts([text], "cpu"),
        model.space.network.embed_texts(read_sequences(store, store.ids)),
        atol=1e-5,
    )
    code = f"import reelray, sys; reelray.search('a cat', workspace={str(trained[0])!r}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "openvino" in modules and not {"torch", "ray", "scipy", "sklearn"} & set(modules)


def test_a_small_catalog_is_cross_validated_and_reaches_the_untrained_baseline(trained):
    _, result = trained
    assert all(m.value >= m.baseline for m in result.figures if "R@" in m.metric)
    assert {(m.rows, m.baseline_name) for m in result.figures} == {(12, "untrained, centred")}


def test_training_samples_crops_where_a_video_has_them(trained):
    workspace, ids = Workspace(trained[0]), ["cat-brick.mp4", "cat-rocket.mp4"]
    frames, crops = open_feature_set(workspace, "clip"), open_feature_set(workspace, "clip-views")
    subset = crops.with_entries({ids[1]: crops.entries[ids[1]]})
    views = StoredExamples(ids, frames, subset, None).read_augmentations(np.arange(2)).values
    np.testing.assert_array_equal(views[:, 0], frames.read_frames(ids).vectors)
    np.testing.assert_array_equal(
        views[:, 1], [*frames.read_frames(ids[:1]).vectors, *crops.read_frames(ids[1:]).vectors]
    )


def test_invalid_queries_raise_descriptive_errors(extracted, tmp_path):
    (tmp_path / "broken.mp4").write_bytes(b"not a video")
    np.savez(tmp_path / "numbers.npz", video=["a", "b"], vector=np.eye(2))
    reelray.import_features(tmp_path / "numbers.npz", workspace=tmp_path / "ws")
    for query, options, message in [
        (" ", {}, "nothing to search for"),
        (None, {"like": "cat-coffe.mp4"}, "Did you mean 'cat-coffee.mp4'"),
        (None, {"like": tmp_path / "broken.mp4"}, "broken.mp4"),
        ("a cat", {"workspace": tmp_path / "ws"}, "have no text encoder"),
    ]:
        with pytest.raises((InputError, VideoError), match=message):
            reelray.search(query, **{"workspace": extracted / "plain"} | options)


def test_a_trained_model_finds_moments_by_its_training_vocabulary(tmp_path):
    """The nicknames are arbitrary, so the untrained backbone cannot match them to the photographs."""
    (tmp_path / "clips").mkdir()
    rows = []
    for shift, (subject, nickname) in itertools.product(range(12), NICKNAMES.items()):
        write_video(tmp_path / f"clips/{subject}{shift}.mp4", [load_photograph(subject, shift)])
        split = "validation" if shift < 5 else "train" if shift < 11 else "test"
        rows.append((f"{subject}{shift}.mp4", nickname, split))
    pd.DataFrame(rows, columns=["video", "name", "part"]).to_csv(tmp_path / "clips/c.csv", index=False)
    options = {"text": "name", "split": "part", "epochs": 40, "learning_rate": 0.01, "batch_size": 14}
    reelray.run(tmp_path / "clips/c.csv", workspace=tmp_path / "ws", backbone="clip", **options)
    details = json.loads((tmp_path / "ws/metrics.json").read_text())["train"]["details"]
    assert details["training"]["best_epochs"][-1] > 0

    frames = [load_photograph(subject, 15) for subject in NICKNAMES for _ in range(20)]
    film = write_video(tmp_path / "film.mp4", frames, rate=1)
    reelray.extract(film, workspace=tmp_path / "ws")
    hits = [
        reelray.search(name, workspace=tmp_path / "ws", within=film).hits[0] for name in NICKNAMES.values()
    ]
    assert [hit.seconds // 20 for hit in hits] == [0, 1, 2, 3]
