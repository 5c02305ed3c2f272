"""Synthetic tasks: stories whose class is only the order of their two scenes, and twenty topics."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

import reelray
from semnet import Architecture, ArrayExamples, Recipe, Sequences, Task, Trainer
from semnet.plot_encoder import build_vocabulary, tokenize_texts

PLOTS = ["The forest comes first. It ends in a city.", "The city comes first. It ends in a forest."]
WIDTH = 32
VIDEO_COUNT = 400
ORDER_LABELS = np.array(["<b>forest</b> first", "=city $first$"])
SMALL_ARCHITECTURE = {"size": 64, "descriptors": 16, "memory_slots": 64}


def generate_stories(count):
    """Return each video's frames, with a per-video offset and per-frame noise, and the class labels."""
    rng = np.random.default_rng(0)
    scenes, classes = rng.normal(size=(2, WIDTH)), rng.integers(2, size=count)
    videos = []
    for first in classes:
        frames = scenes[np.repeat([first, 1 - first], rng.integers(2, 9))]
        frames = frames + rng.normal(size=WIDTH) + rng.normal(size=frames.shape)
        videos.append(frames.astype(np.float32))
    return videos, classes


def import_stories(directory, workspace):
    """Import features and return a catalog. `look` and `stars` depend on the mean frame; `order` does not."""
    videos, classes = generate_stories(VIDEO_COUNT)
    ids, lengths = np.array([f"v{row}" for row in range(VIDEO_COUNT)]), list(map(len, videos))
    seconds = np.concatenate([np.arange(length) for length in lengths])
    file = directory / "scenes.npz"
    np.savez(file, video=ids.repeat(lengths), seconds=seconds, vector=np.concatenate(videos))
    reelray.import_features(file, workspace=workspace)
    means = np.stack([video.mean(axis=0) for video in videos])
    means -= means.mean(axis=0)
    looks = ["; ".join(["Warm" if a > 0 else "Cold", *["Dark"] * int(b > 0)]) for a, b in means[:, :2]]
    columns = {"plot": np.array(PLOTS)[classes], "order": ORDER_LABELS[classes], "look": looks}
    parts = np.where(np.arange(VIDEO_COUNT) % 2, "test", "train")
    return pd.DataFrame({"video": ids, **columns, "stars": (6 + means[:, 2]).round(1), "part": parts})


def create_story_task(variant, count=120, *, dropout=0.3, **options):
    """Return a task that trains on three quarters of `count` videos and validates on the rest."""
    videos, classes = generate_stories(count)
    vocabulary = build_vocabulary(PLOTS)
    if variant == "semnet":
        sentence_vectors = np.random.default_rng(1).normal(size=(2, 2, WIDTH)).astype(np.float32)
        texts = Sequences.from_arrays(sentence_vectors[classes])
    else:
        texts = tokenize_texts([PLOTS[label] for label in classes], vocabulary)
    sizes = SMALL_ARCHITECTURE | {"sentence_size": WIDTH, "vocabulary_size": len(vocabulary)}
    architecture = Architecture(WIDTH, variant, dropout=dropout, **sizes)
    rows, examples = np.arange(count), ArrayExamples(Sequences.from_arrays(videos), texts)
    training, validation = np.split(rows, [count * 3 // 4])
    recipe = Recipe(**{"batch_size": 15} | options)
    return Task(architecture, recipe, examples, training, validation, rows, classes)


def measure_order_f1(variant, seed=0, **overrides):
    """Train on 200 stories, then classify 400 others from their embeddings."""
    task = create_story_task(variant, 600, epochs=15, seed=seed)
    architecture = replace(task.architecture, **overrides)
    task = replace(task, training=np.arange(150), validation=np.arange(150, 200), architecture=architecture)
    videos, classes = Trainer(task).fit().embed_videos(task.examples.all_frames), task.text_ids
    predicted = LogisticRegression().fit(videos[:200], classes[:200]).predict(videos[200:])
    return f1_score(classes[200:], predicted, average="weighted")


def measure_topic_accuracies(seed=0):
    """Return the accuracy on 900 new videos with the trained memory, and with noise of equal variance.

    Three descriptors are too few for twenty topics, so the memory can improve accuracy.
    """
    generator, rows = torch.Generator().manual_seed(seed), np.arange(1500)
    topics = rows % 20
    centers = torch.randn(20, 1, 16, generator=generator)
    frames = centers[topics] + 0.7 * torch.randn(1500, 4, 16, generator=generator)
    texts = tokenize_texts(map(str, topics), list(map(str, range(20))))
    examples = ArrayExamples(Sequences.from_arrays(frames), texts)
    architecture = Architecture(16, "paper", vocabulary_size=20, **SMALL_ARCHITECTURE | {"descriptors": 3})
    recipe = Recipe(epochs=30, batch_size=50, seed=seed)
    model = Trainer(Task(architecture, recipe, examples, rows[:500], rows[500:600], rows, topics)).fit()

    contexts, plots = model.video.memory.contexts, model.embed_texts(examples.read_texts(rows[:20]))

    def compute_accuracy(memory):
        contexts.copy_(memory)
        scores = model.embed_videos(examples.read_frames(rows[600:])) @ plots.T
        return np.mean(scores.argmax(1).numpy() == topics[600:])

    noises = torch.randn(10, *contexts.shape, generator=generator) * contexts.std(0) + contexts.mean(0)
    return compute_accuracy(contexts.clone()), np.mean([compute_accuracy(noise) for noise in noises])
