"""Common sequences of commands give correct results and lose no data."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import reelray
from cluster.session import open_ray_session
from footage.io.storage import Location
from reelray import InputError
from reelray.extraction import inference
from tests.support.libraries import write_catalog_csv, write_library, write_shaded_clip, write_vectors


@pytest.fixture(scope="module", autouse=True)
def ray_session():
    with open_ray_session():
        yield


@pytest.fixture
def workspace(tmp_path):
    return tmp_path / "ws"


@pytest.fixture
def catalog(tmp_path, workspace):
    catalog = write_library(tmp_path / "videos")
    reelray.extract(catalog, workspace=workspace, backbone="colour")
    return catalog


def search_scores(workspace, like):
    return {hit.video: hit.score for hit in reelray.search(like=like, workspace=workspace, top=99).hits}


def read_held_out_videos(workspace):
    split = pd.read_parquet(workspace / "split.parquet")
    return set(split["video"][split["part"] == "test"])


def test_a_replaced_file_is_searched_by_its_new_frames(tmp_path, workspace):
    query = write_shaded_clip(tmp_path / "query.mp4", 30)
    for level, expected in [(30, 1), (200, 0.39)]:
        reelray.extract(write_shaded_clip(tmp_path / "a.mp4", level), workspace=workspace, backbone="colour")
        assert search_scores(workspace, query) == {"a.mp4": pytest.approx(expected, abs=0.01)}


def test_corrected_vectors_under_the_same_name_are_trained_on(tmp_path, workspace):
    ids, classes = [f"v{row}" for row in range(60)], np.arange(60) % 2
    catalog = write_catalog_csv(pd.DataFrame({"video": ids, "kind": classes}), tmp_path / "c.csv")
    noise = np.random.default_rng(0).normal(size=60)
    results = []
    for values in (noise, noise + 10 * classes):
        shutil.rmtree(workspace / "features" / "f", ignore_errors=True)
        reelray.import_features(write_vectors(tmp_path / "f.npz", ids, values), workspace=workspace)
        results.append(reelray.train(catalog, workspace=workspace, label="kind").figures[0])
    assert results[1].previous == results[0].value < 0.7
    assert results[1].value == 1


@pytest.mark.parametrize("command", ["train", "tune"])
def test_same_named_files_of_another_directory_are_not_fitted_on(tmp_path, workspace, catalog, command):
    later = write_library(tmp_path / "2026", flipped=True)
    options = {"label": "tone"} if command == "train" else {"score": "level"}
    with pytest.raises(InputError, match=r"they are of other files.*Extract"):
        getattr(reelray, command)(later, workspace=workspace, **options)


def test_predictions_are_unaffected_by_concurrent_extraction_and_training(
    tmp_path, workspace, catalog, monkeypatch
):
    reelray.train(catalog, workspace=workspace, label="tone")
    write_shaded_clip(catalog.parent / "new.mp4", 33)
    expected = reelray.predict(catalog.parent, workspace=workspace).table
    apply_extraction = inference.apply_extraction

    def apply_after_update(*arguments):
        write_shaded_clip(catalog.parent / "00.mp4", 250, frame_count=5)
        reelray.extract(catalog, workspace=workspace)
        reelray.train(workspace=workspace)
        return apply_extraction(*arguments)

    monkeypatch.setattr(inference, "apply_extraction", apply_after_update)
    pd.testing.assert_frame_equal(reelray.predict(catalog.parent, workspace=workspace).table, expected)


def test_a_split_that_separates_a_group_is_refused(workspace, catalog):
    write_catalog_csv(pd.read_csv(catalog).assign(part=["train"] * 15 + ["test"] * 5), catalog)
    with pytest.raises(InputError, match="The group 'second' in 'half' is on two sides"):
        reelray.train(catalog, workspace=workspace, label="tone", group="half", split="part")


def test_held_out_videos_stay_held_out_once_they_are_extracted(tmp_path, workspace):
    catalog = write_library(tmp_path / "videos", 40)
    table = pd.read_csv(catalog)
    reelray.import_features(
        write_vectors(tmp_path / "f.npz", table["video"], table["level"]), workspace=workspace
    )
    reelray.train(catalog, workspace=workspace, label="tone")
    before = read_held_out_videos(workspace)
    reelray.extract(catalog, workspace=workspace, backbone="colour")
    reelray.tune(catalog, workspace=workspace, score="level", models="ridge")
    assert read_held_out_videos(workspace) == before != set()


def test_predictions_in_a_csv_can_be_read_back(tmp_path, workspace, catalog):
    write_catalog_csv(pd.read_csv(catalog).assign(sign=[-1, 1] * 10), catalog)
    reelray.train(catalog, workspace=workspace, label="sign")
    write_shaded_clip(tmp_path / "new" / "-abc.mp4", 30)
    output = tmp_path / "new" / "out.csv"
    reelray.predict(tmp_path / "new", workspace=workspace, output=output)
    assert output.read_text().splitlines()[1].startswith('"\'-abc.mp4","-1",')
    assert reelray.predict(output, workspace=workspace).table["video"].tolist() == ["-abc.mp4"]


@pytest.mark.parametrize("ejected", [True, False])
def test_two_cards_with_one_file_name_are_both_kept(tmp_path, workspace, ejected):
    reelray.extract(
        write_shaded_clip(tmp_path / "cardA/0001.mp4", 30).parent, workspace=workspace, backbone="colour"
    )
    if ejected:
        shutil.rmtree(tmp_path / "cardA")
    second = reelray.extract(write_shaded_clip(tmp_path / "cardB/0001.mp4", 200).parent, workspace=workspace)
    assert second.stored_as == {"0001.mp4": "cardB/0001.mp4"}
    actual = search_scores(workspace, write_shaded_clip(tmp_path / "query.mp4", 30))
    assert actual == pytest.approx({"0001.mp4": 1, "cardB/0001.mp4": 0.39}, abs=0.01)
    assert reelray.extract(tmp_path / "cardB", workspace=workspace).up_to_date == 1


def test_fitting_one_target_preserves_the_others(workspace, catalog):
    write_catalog_csv(pd.read_csv(catalog).assign(row=range(20)), catalog)
    reelray.train(catalog, workspace=workspace, text="tone", variant="ssm", epochs=1)
    before = search_scores(workspace, "00.mp4")
    reelray.train(workspace=workspace, label=["tone", "half"])
    first = reelray.tune(workspace=workspace, score="level", models="ridge").figures[0]
    reelray.tune(workspace=workspace, score="row", models="ridge")
    reelray.tune(workspace=workspace, score="level", models="svr")
    reelray.train(workspace=workspace, label="half", seed=1)

    results = {(f.target, f.metric): f for f in reelray.status(workspace=workspace).figures}
    assert {target for target, _ in results} == {"tone", "half", "level", "row"}
    assert results["level", "Spearman"].previous == first.value
    assert reelray.predict(catalog, workspace=workspace).targets == ["tone", "half", "row", "level"]
    assert search_scores(workspace, "00.mp4") == before
    assert "level" in Location.from_path(reelray.report(workspace=workspace).report).read_bytes().decode()


def test_a_plain_extract_continues_the_library(tmp_path, workspace):
    reelray.run(
        write_library(tmp_path / "videos"), workspace=workspace, backbone="colour", segments=1, label="tone"
    )
    reelray.extract(write_shaded_clip(tmp_path / "new/late.mp4", 31).parent, workspace=workspace)
    assert [(summary.name, summary.frames) for summary in reelray.status(workspace=workspace).features] == [
        ("colour", 21)
    ]
    assert len(search_scores(workspace, "late.mp4")) == 21


def test_the_same_files_by_absolute_path_are_the_same_videos(tmp_path, workspace, catalog):
    table = pd.read_csv(catalog)
    table["video"] = [str(catalog.parent / name) for name in table["video"]]
    absolute = write_catalog_csv(table, tmp_path / "absolute.csv")
    assert reelray.extract(absolute, workspace=workspace).up_to_date == 20
    assert len(search_scores(workspace, "00.mp4")) == 20
    assert reelray.train(absolute, workspace=workspace, label="tone").figures[0].rows == 20


def test_a_small_feature_set_does_not_shrink_the_rows(tmp_path, workspace):
    ids, values = [f"v{row}" for row in range(300)], np.random.default_rng(0).normal(size=300)
    reelray.import_features(write_vectors(tmp_path / "all.npz", ids, values), workspace=workspace)
    reelray.import_features(write_vectors(tmp_path / "few.npz", ids[:40], values[:40]), workspace=workspace)
    catalog = write_catalog_csv(pd.DataFrame({"video": ids, "score": values}), tmp_path / "c.csv")
    assert reelray.tune(catalog, workspace=workspace, score="score", models="ridge").figures[0].rows == 300


def test_folds_are_sized_by_labeled_rows(tmp_path, workspace):
    ids = [f"v{row}" for row in range(3000)]
    reelray.import_features(write_vectors(tmp_path / "f.npz", ids, np.arange(3000) % 2), workspace=workspace)
    catalog = write_catalog_csv(
        pd.DataFrame({"video": ids, "kind": ["a", "b"] * 20 + [""] * 2960}), tmp_path / "c.csv"
    )
    assert reelray.train(catalog, workspace=workspace, label="kind").figures[0].rows == 40


def test_the_papers_preset_gives_each_stage_its_own_features_and_models(tmp_path, workspace):
    catalog = write_library(tmp_path / "videos")
    options = {"text": "tone", "score": "level", "backbone": "colour", "frames": "0,1", "epochs": 1}
    result = reelray.run(catalog, workspace=workspace, preset="paper", workers=64, dry_run=True, **options)
    assert result.extraction.features == ["paper-segments-colour", "paper-colour"]
    reelray.run(catalog, workspace=workspace, preset="paper", **options)
    metrics = json.loads((workspace / "metrics.json").read_text())
    assert metrics["train"]["details"]["training"]["variant"] == "paper"
    members = metrics["tune"]["details"]["scores"]["level"]["models"]
    assert {row["feature"] for row in members} == {"paper-colour", "caption words"}
    assert {row["model"] for row in members} == {"lasso-logistic", "svr", "elastic-net"}
