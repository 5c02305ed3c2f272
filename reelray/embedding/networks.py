"""Train a network for search if there are texts, and one for labels and ratings, in each fold."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from cluster.runs import TrainingRun
from footage.io.arrays import pack_arrays
from footage.io.storage import Location
from linear.folds import Folds
from linear.heads import Head
from linear.interface import NETWORK
from linear.probes import NetworkOutputs
from linear.targets import TargetColumn
from reelray.embedding.corpus import Corpus
from reelray.embedding.evaluate import FoldOutputs, Pairs
from reelray.embedding.examples import collect_examples
from reelray.embedding.model import EMBEDDINGS_FILE, SemanticModel
from reelray.embedding.training import execute_runs
from semnet.config import Variant
from semnet.history import find_best_epoch
from semnet.retrieval import sample_text_bank
from semnet.space import EmbeddingSpace


@dataclass(frozen=True)
class TrainedNetworks:
    """Finished runs by variant, one for each fold. The chosen variant's last run is the saved model's."""

    corpus: Corpus
    folds: Folds
    text_runs: dict[Variant, list[TrainingRun]]
    target_runs: dict[Variant, list[TrainingRun]]

    def read_outputs(self, variant: Variant, *, isolate: bool = False) -> list[FoldOutputs]:
        """`isolate` returns only the evaluated folds, and only the search network if there is one."""
        folds = []
        for index, train_mask in enumerate(self.folds.evaluated_masks if isolate else self.folds.train_masks):
            fold = FoldOutputs(train_mask)
            if runs := self.text_runs.get(variant):
                result = runs[index].read_result()
                pooled = self.corpus.pooled if runs[index].task.architecture.joint else None
                fold = FoldOutputs(train_mask, Pairs(result.videos, result.texts), pooled)
            if (runs := self.target_runs.get(variant)) and not (isolate and self.text_runs):
                outputs, validation_rows = runs[index].read_result().videos, runs[index].task.validation
                fold = fold._replace(network=NetworkOutputs(outputs, 0, validation_rows, isolate))
            folds.append(fold)
        return folds

    def read_best_epochs(self) -> list[int]:
        runs = self.text_runs.get(self.corpus.settings.chosen_variant, ())
        return [find_best_epoch(run.read_result().history) for run in runs]

    def serialize(self, heads: Sequence[Head]) -> dict[str, bytes]:
        """Return the model's files and, with texts, the videos' embeddings and the report's examples."""
        corpus, variant = self.corpus, self.corpus.settings.chosen_variant
        network = None
        if any(NETWORK in head.feature_names for head in heads):
            run = self.target_runs[variant][-1]
            network = EmbeddingSpace.from_weights(run.task.architecture, run.read_result().weights, [])
        if not (runs := self.text_runs.get(variant)):
            return SemanticModel(None, None, heads, network).serialize()
        result, train_masks = runs[-1].read_result(), self.folds.train_masks
        vocabulary = corpus.build_vocabulary(variant, train_masks[-1])
        space = EmbeddingSpace.from_weights(runs[-1].task.architecture, result.weights, vocabulary)
        if space.is_joint:
            space = space.with_text_bank(sample_text_bank(result.texts[train_masks[-1] & corpus.has_text]))
        text_backbone = None if space.has_vocabulary else corpus.sentences.spec.pinned_backbone
        versions = [corpus.features.entries[video].version for video in corpus.ids]
        examples = collect_examples(corpus, space, runs, train_masks[0])
        return SemanticModel(space, text_backbone, heads, network).serialize() | {
            EMBEDDINGS_FILE: pack_arrays({"embeddings": result.videos}, versions=versions),
            "exhibits.json": json.dumps(examples, ensure_ascii=False).encode(),
        }


def train_networks(
    corpus: Corpus,
    targets: Sequence[TargetColumn],
    log_directory: Location,
    best_trial: TrainingRun | None = None,
) -> TrainedNetworks:
    """Train the chosen variant, or all with `settings.compare`, and drop other runs from the cache.

    `best_trial`, from a sweep, replaces the chosen variant's run on the texts.
    """
    settings, folds = corpus.settings, Folds.from_split(corpus.split)
    networks = TrainedNetworks(corpus, folds, {}, {})
    named_runs = {}
    for variant in get_args(Variant) if settings.compare else [settings.chosen_variant]:
        is_chosen = variant == settings.chosen_variant
        masks = folds.train_masks if is_chosen else folds.evaluated_masks
        plans = [(mask, is_chosen and mask is masks[-1]) for mask in masks]
        if settings.text:
            runs = [corpus.make_text_run(variant, mask, keeps_weights=keep) for mask, keep in plans]
            networks.text_runs[variant] = [best_trial] if best_trial and is_chosen else runs
        if targets and (is_chosen or not settings.text):
            candidates = [
                corpus.make_target_run(variant, targets, m, keeps_weights=keep) for m, keep in plans
            ]
            if all(candidates):
                networks.target_runs[variant] = list(filter(None, candidates))
        for suffix, by_variant in (("", networks.text_runs), ("-targets", networks.target_runs)):
            prefix = variant + suffix
            for number, run in enumerate(by_variant.get(variant, ()), 1):
                named_runs[f"{prefix}-saved" if run.keeps_weights else f"{prefix}-round-{number}"] = run
    execute_runs(named_runs, settings, log_directory)
    used_directories = {run.directory for run in named_runs.values()}
    for directory in set(corpus.workspace.training_cache.list_directories()) - used_directories:
        directory.delete()
    return networks
