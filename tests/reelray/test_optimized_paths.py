"""Chunked, prefetched and quantized paths give the same results as the plain paths."""

import boto3
import numpy as np
import pandas as pd
import pytest

import reelray
from footage.encoders.engines import get_int8_isa
from footage.errors import InputError
from tests.support.buckets import start_proxy
from tests.support.videos import write_clips


@pytest.fixture
def remote_clips(tmp_path, bucket, s3_server):
    for file in write_clips(tmp_path / "videos", 12).iterdir():
        boto3.client("s3").upload_file(str(file), bucket.removeprefix("s3://"), f"videos/{file.name}")
    with start_proxy(s3_server) as proxy:
        yield f"{bucket}/videos{proxy.query}", proxy


def test_remote_clip_needs_at_most_three_requests_and_matches_local_features(tmp_path, remote_clips):
    source, proxy = remote_clips
    reelray.extract(source, workspace=tmp_path / "remote", backbone="colour")
    reelray.extract(tmp_path / "videos", workspace=tmp_path / "local", backbone="colour")
    request_counts = pd.Series([path for _, _, path, _ in proxy.requests if ".mp4" in path]).value_counts()
    assert len(request_counts) == 12 and request_counts.max() <= 3
    expected = reelray.load_features(tmp_path / "local", "colour")
    assert reelray.load_features(tmp_path / "remote", "colour") == expected


def test_int8_matches_float32_and_workspace_records_both_precisions(tmp_path):
    from PIL import Image
    from skimage import data

    for name in ("immunohistochemistry", "brick", "retina"):  # not in the calibration set
        Image.fromarray(getattr(data, name)()).save(tmp_path / f"{name}.png")
    vectors = []
    for precision in ("float32", "int8"):
        options = {"workspace": tmp_path / precision, "backbone": "densenet121"}
        reelray.extract(tmp_path, **options, precision=precision)
        rows = np.stack(reelray.load_features(tmp_path / precision, "densenet121")["vector"].to_numpy())
        vectors.append(rows / np.linalg.norm(rows, axis=1, keepdims=True))
    cosines = np.prod(vectors, axis=0).sum(1)
    assert 0.99 < cosines.mean() < 0.9999

    def extract_and_get_precisions(**options):
        Image.fromarray(data.coffee()).save(file := tmp_path / f"more-{len(options)}.jpg")
        assert reelray.extract(file, workspace=tmp_path / "float32", **options).extracted == 1
        return reelray.status(workspace=tmp_path / "float32").features[0].arithmetic

    assert extract_and_get_precisions() == ["float32"]
    assert ("int8" in extract_and_get_precisions(precision="auto")) == bool(get_int8_isa())


def test_import_that_fails_on_last_row_writes_no_shards(tmp_path, monkeypatch):
    monkeypatch.setattr("footage.features.shards.SHARD_BYTES", 64)
    vectors = np.ones((100, 4))
    vectors[-1] = np.nan
    np.savez_compressed(tmp_path / "set.npz", video=np.arange(100).astype(str), vector=vectors)
    with pytest.raises(InputError, match="vector of 99"):
        reelray.import_features(tmp_path / "set.npz", workspace=tmp_path / "ws")
    assert not list((tmp_path / "ws").rglob("*.parquet"))
