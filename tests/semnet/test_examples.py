import numpy as np
import pytest
import torch

from semnet import Architecture, ArrayExamples, Sequences
from semnet.distributed import WorkerGroup
from semnet.examples import TrainingShard
from semnet.segments import average_segments, sample_segments, select_middle_frames

ARCHITECTURE = Architecture(2, fewest_segments=4, max_segments=6)


def make_indexed_frames(lengths):
    """Return videos of `lengths` frames, in which each frame is (video index, frame index)."""
    return Sequences.from_arrays(
        [[float(video), frame] for frame in range(length)] for video, length in enumerate(lengths)
    )


@pytest.mark.parametrize("seed", range(10))
def test_workers_hold_disjoint_shards_and_share_one_global_batch(seed):
    random = np.random.default_rng(seed)
    count, batch_size, workers = random.integers([20, 8, 2], [200, 64, 5]).tolist()
    frames = make_indexed_frames(random.integers(1, 30, count + 5))
    examples, rows = ArrayExamples(frames, frames), np.arange(5, count + 5)
    single_shard = TrainingShard(examples, rows, batch_size, seed, WorkerGroup())
    shards = [
        TrainingShard(examples, rows, batch_size, seed, WorkerGroup(rank, workers)) for rank in range(workers)
    ]

    shard_rows = np.concatenate([shard.videos.values[:, 0, 0].unique() for shard in shards])
    assert sorted(shard_rows) == rows.tolist()
    batches = [
        single_shard.sample_batch(single_shard.steps_per_epoch + step, ARCHITECTURE)
        for step in range(single_shard.steps_per_epoch)
    ]
    assert set(np.concatenate([batch.rows for batch in batches])) == set(rows)
    for step, global_batch in enumerate(batches, single_shard.steps_per_epoch):
        assert len(set(global_batch.rows)) == len(global_batch.rows) <= batch_size
        for rank, shard in enumerate(shards):
            local_segments = global_batch.segments.take(torch.arange(len(global_batch.rows))[rank::workers])
            assert torch.equal(shard.sample_batch(step, ARCHITECTURE).segments.values, local_segments.values)


def test_inference_averages_each_segment():
    segments = average_segments(make_indexed_frames([1, 3, 8, 9, 60]), ARCHITECTURE)
    means = [video[:, 1].tolist() for video in segments.values.split(segments.lengths.tolist())]
    assert means[:4] == [[0], [0, 1, 2], [0.5, 2.5, 4.5, 6.5], [0, 1.5, 3.5, 5.5, 7.5]]
    assert means[4] == [4.5, 14.5, 24.5, 34.5, 44.5, 54.5]


def test_middle_frames_cover_a_short_video_and_subsample_a_long_one():
    segments = select_middle_frames(make_indexed_frames([8, 96]), Architecture(2, max_segments=32))
    assert segments.values[:, 1].tolist() == [*range(8), *range(1, 96, 3)]


def test_training_samples_every_augmentation_of_every_frame_within_its_segment():
    frames = make_indexed_frames([3, 8])
    augmented = torch.stack(
        [frames.values + torch.tensor([0, augmentation / 4]) for augmentation in range(3)], dim=1
    )
    uniforms = torch.rand(200, 6, generator=torch.Generator().manual_seed(0)).double()
    sampled = sample_segments(
        Sequences(augmented, frames.lengths), torch.ones(200, dtype=torch.long), uniforms, ARCHITECTURE
    ).to_padded()
    assert (sampled[:, :, 0] == 1).all()
    for segment in range(4):
        expected = [2 * segment + frame + augmentation / 4 for frame in range(2) for augmentation in range(3)]
        assert sampled[:, segment, 1].unique().tolist() == expected
