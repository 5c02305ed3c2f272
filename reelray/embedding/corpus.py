"""A catalog's videos and texts as SemNet's examples, and the runs that train a variant on some of them."""

import io
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from cluster.runs import TrainingRun
from footage.catalog.splits import Mask, Split
from footage.digest import compute_digest
from footage.encoders.backbones import find_backbone
from footage.errors import InputError
from footage.features.store import FeatureSet
from footage.io.storage import Location
from linear.targets import TargetColumn, encode_target
from reelray.embedding.evaluate import Pairs, index_texts
from reelray.embedding.model import read_mean_directions
from reelray.embedding.sentences import update_sentence_cache
from reelray.settings.train import TrainSettings
from reelray.workspace.layout import Workspace
from semnet.config import Architecture, Variant
from semnet.examples import make_empty_texts
from semnet.glove import read_glove
from semnet.objectives import Task
from semnet.plot_encoder import build_vocabulary, split_words, tokenize_texts
from semnet.sequences import Sequences

_MAX_VALIDATION_ROWS = 2000  # each epoch compares all of them with one another

type TextReader = Callable[[np.ndarray], Sequences]  # given row indices


@dataclass(frozen=True)
class StoredExamples:
    """A `semnet.examples.Examples`. Each worker reads only the rows that it requests."""

    ids: Sequence[str]
    features: FeatureSet
    crops: FeatureSet | None  # `spec.views` rows for each frame of `features`
    read_texts: TextReader

    def read_frames(self, rows: np.ndarray) -> Sequences:
        return read_sequences(self.features, [self.ids[row] for row in rows])

    def read_augmentations(self, rows: np.ndarray) -> Sequences:
        frames = self.read_frames(rows)
        if self.crops is None:
            return Sequences(frames.values[:, None], frames.lengths)
        # A video that was extracted without crops repeats its plain frames.
        augmented = Sequences(frames.values[:, None].repeat(1, 1 + self.crops.spec.views, 1), frames.lengths)
        cropped = [i for i, row in enumerate(rows) if self.ids[row] in self.crops]
        for index, stored in self.crops.scan_videos([self.ids[rows[i]] for i in cropped]):
            start = int(augmented.starts[cropped[index]])
            video = augmented.values[start : start + int(augmented.lengths[cropped[index]])]
            video[:, 1:] = torch.tensor(stored.vectors).view_as(video[:, 1:])
        return augmented


def read_sequences(features: FeatureSet, ids: Sequence[str]) -> Sequences:
    """Read the rows of each of `ids`. An id that `features` lacks has length 0."""
    frames = features.read_frames([key for key in ids if key in features])
    lengths = [features.entries[key].row_count if key in features else 0 for key in ids]
    return Sequences.from_offsets(frames.vectors, np.cumsum([0, *lengths]))


def _read_tokens(texts: Sequence[str], vocabulary: Sequence[str], rows: np.ndarray) -> Sequences:
    return tokenize_texts((texts[row] for row in rows), vocabulary)


def _read_sentences(store: FeatureSet, keys: Sequence[str], rows: np.ndarray) -> Sequences:
    return read_sequences(store, [keys[row] for row in rows])


@dataclass(frozen=True)
class Corpus:
    workspace: Workspace  # for its caches
    settings: TrainSettings
    ids: Sequence[str]
    texts: Sequence[str]  # empty where a video has none
    split: Split
    features: FeatureSet
    crops: FeatureSet | None = None

    @cached_property
    def has_text(self) -> Mask:
        return np.array(list(map(bool, self.texts)))

    @cached_property
    def text_ids(self) -> np.ndarray:
        return index_texts(self.texts)

    @cached_property
    def is_joint(self) -> bool:
        """Whether the features' backbone also encodes text."""
        return self.features.spec.is_visual and find_backbone(self.features.spec.pinned_backbone).has_text

    @cached_property
    def sentences(self) -> FeatureSet:
        spec = self.features.spec
        backbone = spec.pinned_backbone if self.is_joint else self.settings.text_backbone
        cache = self.workspace.sentence_cache
        return update_sentence_cache(self.texts, backbone, self.settings.device, cache, spec.precision)

    @cached_property
    def pooled(self) -> Pairs | None:
        """The backbone's own vector for each video and text, if it encodes both."""
        if not (self.settings.text and self.is_joint):
            return None
        videos = read_mean_directions(self.features, self.ids)
        texts = np.zeros_like(videos)
        keys = [compute_digest(text) for text in self.texts if text]
        texts[self.has_text] = read_mean_directions(self.sentences, keys)
        return Pairs(videos, texts)

    def build_vocabulary(self, variant: Variant, train_mask: Mask) -> list[str]:
        if variant == "semnet":
            return []
        if self.settings.word_vectors:
            return self._glove[0]
        if vocabulary := build_vocabulary(self.texts[row] for row in self._split_text_rows(train_mask)[0]):
            return vocabulary
        raise InputError(f"The texts in {self.settings.text!r} have no words. Name a column of sentences.")

    def make_text_run(self, variant: Variant, train_mask: Mask, *, keeps_weights: bool) -> TrainingRun:
        """Return the run that trains `variant` for search. Raises InputError if too few rows have a text."""
        rows = self._split_text_rows(train_mask)
        architecture = Architecture(self.features.width, variant, **self._sizes)
        word_vectors = None
        inputs_version: object = None
        if variant == "semnet":
            read_texts = self._sentence_reader
            inputs_version = self.sentences.spec.key
            architecture = replace(architecture, sentence_size=self.sentences.width, joint=self.is_joint)
        else:
            vocabulary = self.build_vocabulary(variant, train_mask)
            read_texts = partial(_read_tokens, self.texts, vocabulary)
            architecture = replace(architecture, vocabulary_size=len(vocabulary))
            if self.settings.word_vectors:
                word_vectors = self._glove[1]
                inputs_version = self.settings.stat_word_vectors()
                architecture = replace(architecture, word_size=word_vectors.shape[1])
        examples = StoredExamples(self.ids, self.features, self.crops, read_texts)
        groups = self.split.groups.view(np.int64)
        task = Task(architecture, self.settings.recipe, examples, *rows, groups, self.text_ids, word_vectors)
        return self._make_run(task, inputs_version, keeps_weights)

    def make_target_run(
        self, variant: Variant, targets: Sequence[TargetColumn], train_mask: Mask, *, keeps_weights: bool
    ) -> TrainingRun | None:
        """Return the run that trains on `targets` and, for `semnet`, any texts; None for too few rows."""
        if not (rows := self._split_rows(train_mask & np.any([t.labeled_mask for t in targets], axis=0))):
            return None
        outputs = [output for target in targets for output in encode_target(target, train_mask).outputs]
        sizes = self._sizes
        read_texts: TextReader = make_empty_texts
        inputs_version = [target.values[train_mask].tolist() for target in targets]
        if variant == "semnet" and self.settings.text:
            read_texts = self._sentence_reader
            sizes |= {"sentence_size": self.sentences.width}
            inputs_version.append(self.sentences.spec.key)
        width = sum(output.width for output in outputs)
        architecture = Architecture.for_targets(self.features.width, variant, width, **sizes)
        examples = StoredExamples(self.ids, self.features, None, read_texts)  # crops would look like movement
        groups = self.split.groups.view(np.int64)
        text_ids = np.where(self.has_text, self.text_ids, -1)
        task = Task(architecture, self.settings.recipe, examples, *rows, groups, text_ids, targets=outputs)
        return self._make_run(task, inputs_version, keeps_weights)

    def _make_run(self, task: Task, inputs_version: object, keeps_weights: bool) -> TrainingRun:
        """The run's directory is a digest of every input to its result, which excludes the worker count."""
        rows = task.training.tolist(), task.validation.tolist()
        choices = asdict(task.architecture), asdict(task.recipe), *rows, keeps_weights
        directory = self.workspace.training_cache / compute_digest(self._version, inputs_version, choices)
        return TrainingRun(task, self.has_text, directory, keeps_weights)

    @property
    def _sizes(self) -> dict[str, Any]:
        return self.settings.model_dump(include={"descriptors", "memory_slots", "max_segments"})

    @cached_property
    def _sentence_reader(self) -> TextReader:
        return partial(_read_sentences, self.sentences, [compute_digest(text) for text in self.texts])

    @cached_property
    def _version(self) -> str:
        versions = [store.compute_version(self.ids) for store in (self.features, self.crops) if store]
        return compute_digest(versions, self.texts, self.split.groups.tolist())

    @cached_property
    def _glove(self) -> tuple[list[str], np.ndarray]:
        with Location.from_path(str(self.settings.word_vectors)).open() as file:
            lines = io.TextIOWrapper(io.BufferedReader(file), "utf-8-sig", errors="replace", newline="\n")
            return read_glove(lines, {word for text in self.texts for word in split_words(text)})

    def _split_text_rows(self, train_mask: Mask) -> tuple[np.ndarray, np.ndarray]:
        mask = train_mask & self.has_text
        if rows := self._split_rows(mask):
            return rows
        raise InputError(
            f"Only {mask.sum()} videos with text, in {len(set(self.split.groups[mask]))} groups, are "
            "left to train and validate on once some are held out. Add videos, or use a finer --group."
        )

    def _split_rows(self, mask: Mask) -> tuple[np.ndarray, np.ndarray] | None:
        """Return training and validation rows. If the split has too few of either, a quarter validate."""
        rows = np.flatnonzero(mask)
        split = self.split.take(rows)
        for validation, min_count in ((split.validation, 3), (split.assign_folds(4) == 0, 2)):
            if min(validation.sum(), (~validation).sum()) >= min_count:
                stride = 1 + (validation.sum() - 1) // _MAX_VALIDATION_ROWS
                return rows[~validation], rows[validation][::stride]
        return None
