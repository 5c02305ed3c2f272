from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from footage.io.arrays import unpack_arrays
from semnet import Architecture, ArrayExamples, Recipe, Sequences, Task, Trainer
from semnet.history import find_best_epoch
from semnet.retrieval import compute_ranks
from tests.support.stories import (
    SMALL_ARCHITECTURE,
    create_story_task,
    measure_order_f1,
    measure_topic_accuracies,
)


def make_topic_task(variant, **sizes):
    """Return a task in which each video's frames and its one sentence derive from a unique topic vector."""
    generator = torch.Generator().manual_seed(0)
    topics = torch.randn(400, 1, 4, generator=generator) @ torch.randn(4, 16, generator=generator) + 2
    frames = [topic + torch.randn(1 + row % 9, 16, generator=generator) for row, topic in enumerate(topics)]
    rows = np.arange(400)
    examples = ArrayExamples(Sequences.from_arrays(frames), Sequences.from_arrays(topics))
    architecture = Architecture(16, variant, sentence_size=16, **SMALL_ARCHITECTURE | sizes)
    return Task(architecture, Recipe(epochs=3, batch_size=50), examples, rows[:300], rows[300:], rows, rows)


@pytest.mark.parametrize(("variant", "low", "high"), [("ssm", 0, 0.6), ("paper", 0.9, 1), ("semnet", 0.9, 1)])
def test_only_temporal_variants_learn_frame_order(variant, low, high):
    assert low <= measure_order_f1(variant) <= high


@pytest.mark.parametrize("variant", ["ssm", "slm", "paper", "semnet"])
def test_every_matrix_has_a_gradient_at_the_second_step(variant):
    trainer = Trainer(create_story_task(variant))
    trainer.train_step(), trainer.train_step()
    assert [name for name, weight in trainer.model.named_parameters() if not weight.grad.any()] == []


def test_reads_spread_over_slots():
    task = make_topic_task("semnet")
    by_seed = []
    for seed in range(3):
        model = Trainer(replace(task, recipe=Recipe(epochs=10, batch_size=50, seed=seed))).fit()
        (encoding,) = model.encode_videos(task.examples.all_frames.take(torch.arange(300, 400)))
        reads = encoding.memory_read.slots[:, -1].bincount()
        by_seed.append([int((reads > 0).sum()), int(reads.max())])
    slots_read, max_read_count = np.mean(by_seed, axis=0)
    assert slots_read >= 6 and max_read_count < 60


def test_replacing_the_trained_memory_with_noise_lowers_accuracy():
    """The accuracy difference varies between seeds by as much as its mean, so 12 seeds are averaged."""
    trained, with_noise = np.mean([measure_topic_accuracies(seed) for seed in range(12)], axis=0)
    assert with_noise < trained - 0.02 and trained > 0.5


def test_an_embedding_is_independent_of_batch_and_order():
    task = create_story_task("paper", epochs=2)
    model, frames = Trainer(task).fit(), task.examples.all_frames
    batched, order = model.embed_videos(frames), torch.randperm(len(frames))
    unbatched = torch.cat([model.embed_videos(frames.take(row[None])) for row in order])
    assert_close(unbatched, batched[order], atol=1e-12, rtol=0)
    assert_close(model.embed_videos(frames.take(order)), batched[order], atol=1e-12, rtol=0)


@pytest.mark.parametrize("variant", ["paper", "semnet"])
def test_seeded_and_resumed_runs_are_deterministic(variant):
    task = create_story_task(variant, epochs=3)
    uninterrupted, interrupted = Trainer(task), Trainer(task)
    reseeded = Trainer(create_story_task(variant, epochs=3, seed=1))
    interrupted.train_epoch()
    resumed = Trainer(task, checkpoint=interrupted.serialize_checkpoint())
    for trainer in (uninterrupted, resumed, reseeded):
        trainer.fit()
    arrays, metadata = unpack_arrays(uninterrupted.serialize_checkpoint())
    np.testing.assert_equal(unpack_arrays(resumed.serialize_checkpoint()), (arrays, metadata))
    assert arrays["slots.written"].max() == metadata["steps"] - 1
    assert reseeded.history != uninterrupted.history


def test_early_stopping_restores_the_best_weights_with_their_own_memory():
    task = create_story_task("paper", epochs=100, patience=2)
    trainer, memories = Trainer(task), []
    while not trainer.is_done:
        trainer.train_epoch()
        memories.append(trainer.model.video.memory.contexts.clone())
    best = find_best_epoch(trainer.history)
    assert 0 < best == len(memories) - 2
    assert_close(trainer.fit().video.memory.contexts.float(), memories[best - 1])
    assert not torch.equal(memories[best - 1], memories[-1])


@pytest.mark.parametrize("start", ["unchanged", "centered", "whitened"])
def test_the_best_initialization_is_selected_and_retained_if_training_degrades_it(start):
    task = make_topic_task("semnet", joint=True)
    if start == "centered":  # too few rows to choose by
        task = replace(task, validation=task.validation[:10])
    if start == "whitened":  # the modalities have different means, and one direction of each is only noise
        generator = torch.Generator().manual_seed(1)
        for axis, inputs in enumerate((task.examples.all_frames, task.examples.all_texts), 1):
            noise = 10 * torch.randn(400, generator=generator)
            inputs.values[:, 0] += noise.repeat_interleave(inputs.lengths)
            inputs.values[:, axis] += 60
    trainer = Trainer(replace(task, recipe=Recipe(epochs=0 if start == "whitened" else 2, learning_rate=1.0)))
    model, frames = trainer.fit(), task.examples.all_frames
    means = F.normalize(
        torch.stack([F.normalize(video).mean(0) for video in frames.values.split(frames.lengths.tolist())])
    )
    centered = F.normalize(means - means[:300].mean(0)).double()
    covariance = centered[:300].T @ centered[:300]
    damped = covariance / covariance.trace() * 16 + 5 * (2 + 16 / 300) * torch.eye(16)
    whitened = torch.linalg.solve_triangular(torch.linalg.cholesky(damped), centered.T, upper=False).T
    expected = {
        "unchanged": means.double(),
        "centered": F.normalize(means - means[:310].mean(0)).double(),  # the validation rows count too
        "whitened": F.normalize(whitened),
    }[start]
    actual = model.embed_videos(frames)
    assert find_best_epoch(trainer.history) == 0
    assert_close(actual @ actual.T, expected @ expected.T, atol=1e-4, rtol=0)


def test_non_joint_frames_are_aligned_with_texts_at_initialization():
    task = make_topic_task("semnet")
    frames = task.examples.all_frames
    permuted = Sequences(frames.values.roll(5, dims=1), frames.lengths)
    task = replace(task, examples=replace(task.examples, all_frames=permuted))
    model, rows = Trainer(task).model.eval(), task.validation
    videos = model.embed_videos(task.examples.read_frames(rows))
    texts = model.embed_texts(task.examples.read_texts(rows))
    assert np.median(compute_ranks(texts.numpy(), videos.numpy(), rows)) <= 3


def test_pretrained_word_vectors_are_frozen():
    task = create_story_task("slm", epochs=2)
    vectors = np.random.default_rng(0).normal(size=(task.architecture.vocabulary_size, 5)).astype(np.float32)
    trainer = Trainer(
        replace(task, architecture=replace(task.architecture, word_size=5), word_vectors=vectors)
    )
    np.testing.assert_array_equal(trainer.fit().text.words, vectors)
    assert find_best_epoch(trainer.history) > 0
