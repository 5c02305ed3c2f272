"""The store against a dictionary, the lease against racing writers, and sampling against brute force."""

import random
import threading
import time
from dataclasses import asdict, replace
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from footage.errors import InputError, ReelrayError
from footage.features import shards, store, writing
from footage.features.shards import VideoFeatures
from footage.features.spec import FeatureSpec
from footage.features.store import FeatureSet
from footage.io.inventory import VideoFile
from footage.io.lease import Claim, hold_lease
from footage.io.storage import Location
from footage.video.sampling import Sampling

SPEC = FeatureSpec(None)


@pytest.mark.parametrize("seed", range(6))
def test_store_matches_a_dict_after_random_writes_kills_and_drops(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(shards, "SHARD_BYTES", 100)
    monkeypatch.setattr(shards, "_GROUP_BYTES", 24)
    monkeypatch.setattr(store, "CHUNK_VIDEOS", 2)
    rng, directory, expected = np.random.default_rng(seed), Location.from_path(tmp_path / "set"), {}
    writing.write_spec(FeatureSet(directory, SPEC))
    for _ in range(10):
        ids = rng.choice(list("abcdefgh"), 4, replace=False).tolist()
        new_vectors = {video: rng.random((rng.integers(1, 5), 3), dtype=np.float32) for video in ids}
        expected |= new_vectors
        with monkeypatch.context() as patch:
            if rng.random() < 0.5:  # before any superseded row is removed
                patch.setattr(writing, "compact_shards", lambda features: features)
            writing.add_videos(
                FeatureSet(directory, SPEC),
                (VideoFeatures(VideoFile(v), np.arange(len(x)) / 2, x) for v, x in new_vectors.items()),
            )
        if rng.random() < 0.3:
            writing.compact_shards(FeatureSet(directory, SPEC), drop=ids[:1])
            del expected[ids[0]]
        order = rng.permutation(list(expected)).tolist()
        features = FeatureSet(directory, SPEC)
        assert sorted(features.ids) == sorted(expected)
        np.testing.assert_array_equal(
            features.read_frames(order).vectors, np.concatenate([expected[v] for v in order])
        )
        chunks = features.split_into_chunks(order)
        assert sorted(np.concatenate(chunks)) == list(range(len(order))) and max(map(len, chunks)) <= 3
    writing.compact_shards(FeatureSet(directory, SPEC))
    assert pd.read_parquet(directory.path).video.value_counts().to_dict() == {
        v: len(x) for v, x in expected.items()
    }


def test_many_small_writes_leave_few_shards(tmp_path):
    features = FeatureSet(Location.from_path(tmp_path), SPEC)
    for index in range(100):
        features = writing.add_videos(
            features, [VideoFeatures(VideoFile(str(index)), np.zeros(1), np.full((1, 2), index))]
        )
        assert len(features.shards) < writing.MIN_MERGED_SHARDS
    assert features.read_frames(list(map(str, range(100)))).vectors[:, 0].tolist() == list(range(100))


def test_lease_excludes_concurrent_writers(tmp_path):
    holders, holder_counts = [], []

    def run_writer():
        for _ in range(4):
            try:
                with hold_lease(Location.from_path(tmp_path)):
                    holders.append(1)
                    time.sleep(0.01)
                    holder_counts.append(len(holders))
                    holders.pop()
            except InputError:
                pass

    threads = [threading.Thread(target=run_writer) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert set(holder_counts) == {1}


def test_lease_of_another_host_holds_until_it_expires(tmp_path):
    directory = Location.from_path(tmp_path)
    claim = replace(Claim.for_this_process(60), machine="elsewhere", host="other")
    (directory / "other.json").write_json(asdict(claim))
    with pytest.raises(InputError, match="on other"), hold_lease(directory):
        pass
    (directory / "other.json").write_json(asdict(replace(claim, expires=time.time() - 1)))
    with hold_lease(directory):
        assert not (directory / "other.json").exists()


def test_a_writer_that_loses_its_lease_stops(tmp_path):
    directory = Location.from_path(tmp_path)
    with pytest.raises(ReelrayError, match="took over"), hold_lease(directory, seconds=0.2):
        for _ in range(500):
            for file in tmp_path.glob("*.json"):
                file.unlink()
            time.sleep(0.01)


@pytest.mark.parametrize("seed", range(40))
def test_each_segment_samples_its_center_or_nearest_keyframe(seed):
    rng = random.Random(seed)
    start, length, count = rng.randrange(-50, 50), rng.randrange(100, 9000), rng.randrange(1, 30)
    keyframes = sorted(rng.sample(range(start, start + length), rng.randrange(40)))
    expected = set()
    for i in range(count):
        low, center, high = (start + Fraction(length * (2 * i + k), 2 * count) for k in range(3))
        inside = [key for key in keyframes if low <= key < high and high - low >= 5 * 25]
        expected.add(min(inside, key=lambda key: abs(key - center), default=center // 1))
    actual = Sampling(count).select_timestamps(start, start + length, keyframes, Fraction(1, 25))
    assert actual == sorted(expected)


@pytest.mark.parametrize(("seconds", "count"), [(3, 8), (100, 50), (7200, 128)])
def test_default_frame_count_scales_with_duration(seconds, count):
    assert len(Sampling().select_timestamps(0, seconds * 25, [], Fraction(1, 25))) == count


@pytest.mark.parametrize("uri", ["https://example.org/a.mp4", "s3://key:secret@bucket/a"])
def test_unsupported_uris_are_rejected_without_leaking_secrets(uri):
    with pytest.raises(InputError) as error:
        Location.from_path(uri)
    assert "secret@" not in str(error.value)


@pytest.mark.parametrize(("seconds", "count"), [(3, 4), (100, 50), (7200, 3600)])
def test_sampling_by_time_has_no_low_cap(seconds, count):
    assert len(Sampling(every=2).select_timestamps(0, seconds * 25, [], Fraction(1, 25))) == count


@pytest.mark.parametrize(("keyframe_interval", "keyframe_fraction"), [(25, 1), (50, 1), (250, 0.2)])
def test_sampling_by_time_prefers_keyframes(keyframe_interval, keyframe_fraction):
    timestamps = np.array(
        Sampling(every=2).select_timestamps(0, 15_000, range(0, 15_000, keyframe_interval), Fraction(1, 25))
    )
    assert (timestamps % keyframe_interval == 0).mean() == keyframe_fraction
    assert np.diff(timestamps).max() <= 75
