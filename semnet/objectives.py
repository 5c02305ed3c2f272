"""The training and validation losses of text retrieval, and of label and rating prediction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from linear.targets import Outputs
from linear.uncertainty import is_significant_improvement
from semnet import losses
from semnet.anchor import Anchor, fit_anchors, pool_in_chunks
from semnet.config import Architecture, Recipe
from semnet.distributed import WorkerGroup
from semnet.embedder import Embedder
from semnet.examples import Examples, TrainingShard
from semnet.model import Encoding
from semnet.sequences import Sequences

_MIN_VALIDATION_ROWS = 20
_TEMPERATURES = np.geomspace(0.01, 1, 41).tolist()
_OUTPUT_SCALES = (0.5, 0.7, 1, 1.4, 2, 3)
_TEXT_WEIGHT = 0.5  # of InfoNCE, relative to the targets' losses
_TEXT_TEMPERATURE = 0.1
_LOSSES = {
    "one class": losses.multiclass_loss,
    "several classes": losses.multilabel_loss,
    "number": losses.regression_loss,
}


@dataclass(frozen=True)
class Task:
    """One model to train, and its data. A row is the index of a video in `examples`."""

    architecture: Architecture
    recipe: Recipe
    examples: Examples
    training: np.ndarray  # row indices
    validation: np.ndarray  # row indices, for early stopping
    groups: np.ndarray  # int64 for every row: rows that share one are never each other's negatives
    text_ids: np.ndarray  # int64 for every row: equal for identical texts, and negative for no text
    word_vectors: np.ndarray | None = None  # (vocabulary_size, word_size)
    targets: Sequence[Outputs] = ()  # their widths add up to the architecture's `outputs`

    def compute_negative_mask(self, rows: np.ndarray) -> Tensor:
        groups, text_ids = torch.tensor(self.groups[rows]), torch.tensor(self.text_ids[rows])
        return losses.compute_negative_mask(groups, text_ids)


class Objective(Protocol):
    """Every worker calls the same methods in the same order, and gets the same losses."""

    learning_rate: float
    patience: int

    def initialize_weights(self, shard: TrainingShard) -> None:
        """Set the model's initial weights from the training data in `shard`."""

    def compute_loss(self, encoding: Encoding, texts: Tensor | None, rows: np.ndarray) -> Tensor:
        """Return the loss of the global batch `rows`, given this worker's `encoding` and `texts`."""

    def compute_validation_losses(self) -> np.ndarray:
        """Return the loss of each validation row."""

    def is_eligible(self, gains: np.ndarray) -> bool:
        """Return whether these per-row validation `gains` justify replacing the initial model."""

    def get_write_weights(self, rows: np.ndarray) -> np.ndarray:
        """Return the unnormalized probability that each row's context is written to the memory."""


class TextObjective:
    """Ranks each video's text above the other texts."""

    def __init__(self, task: Task, model: Embedder, group: WorkerGroup, bfloat16: bool) -> None:
        self.learning_rate = task.recipe.learning_rate
        self.patience = task.recipe.patience
        self._task, self._model, self._group, self._bfloat16 = task, model, group, bfloat16
        rows = task.validation[group.local_slice]
        self._validation = task.examples.read_frames(rows), task.examples.read_texts(rows)

    def initialize_weights(self, shard: TrainingShard) -> None:
        if isinstance(self._model.text, Anchor):
            anchors = self._model.video.anchor, self._model.text
            pooled = shard.pool_examples()
            fit_anchors(*anchors, *pooled, self._group, joint=self._task.architecture.joint)
            if self._task.architecture.joint:
                self._select_initialization(anchors, pooled)

    def compute_loss(self, encoding: Encoding, texts: Tensor | None, rows: np.ndarray) -> Tensor:
        assert texts is not None
        similarity, negative = self._compare_pairs(encoding.embedding, texts, rows)
        if self._task.architecture.is_pretrained:
            return losses.info_nce_loss(similarity, negative, self._task.recipe.temperature).mean()
        return losses.triplet_loss(similarity, negative, self._task.recipe.margin)

    def compute_validation_losses(self) -> np.ndarray:
        """Return InfoNCE at its best temperature, which is less noisy than recall, and scale-invariant."""
        frames, texts = self._validation
        self._model.eval()
        videos = self._model.embed_videos(frames, bfloat16=self._bfloat16)
        text_embeddings = self._model.embed_texts(texts)
        similarity, negative = self._compare_pairs(videos, text_embeddings, self._task.validation)
        return _select_lowest([losses.info_nce_loss(similarity, negative, value) for value in _TEMPERATURES])

    def is_eligible(self, gains: np.ndarray) -> bool:
        """Accept any gain over random weights. A pretrained joint space also needs enough validation rows."""
        architecture = self._task.architecture
        has_enough_rows = not architecture.joint or len(gains) >= _MIN_VALIDATION_ROWS
        return not architecture.is_pretrained or (has_enough_rows and is_significant_improvement(gains))

    def get_write_weights(self, rows: np.ndarray) -> np.ndarray:
        return np.ones(len(rows))

    def _select_initialization(self, anchors: tuple[Anchor, Anchor], pooled: tuple[Tensor, Tensor]) -> None:
        """Center the backbone's space, unless whitening or no change validates significantly better."""
        whitened = [(anchor.centre.clone(), anchor.start.clone()) for anchor in anchors]
        centers = map(self._compute_center, pooled, self._validation, strict=True)
        centered = [(center, torch.eye(len(center)).to(center)) for center in centers]
        unchanged = [(torch.zeros_like(center), projection) for center, projection in centered]

        def load_candidate(candidate: list[tuple[Tensor, Tensor]]) -> None:
            for anchor, (center, projection) in zip(anchors, candidate, strict=True):
                anchor.centre.copy_(center)
                anchor.start.copy_(projection)

        candidates = centered, whitened, unchanged
        row_losses = []
        for candidate in candidates:
            load_candidate(candidate)
            row_losses.append(self.compute_validation_losses())
        eligible = [0, *(i for i in (1, 2) if self.is_eligible(row_losses[0] - row_losses[i]))]
        load_candidate(candidates[self._group.broadcast(min(eligible, key=lambda i: row_losses[i].mean()))])

    def _compute_center(self, training: Tensor, validation: Sequences) -> Tensor:
        """Return the mean of the training and validation vectors, which the untrained baseline also uses."""
        rows = torch.cat([training, pool_in_chunks(validation)])
        rows = rows.to(self._model.video.norm.mean.device, torch.float64)
        count = self._group.all_reduce(rows.new_tensor(len(rows)))
        return (self._group.all_reduce(rows.sum(dim=0)) / count).float()

    def _compare_pairs(self, videos: Tensor, texts: Tensor, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the (video, text) cosine similarities over all workers, and the mask of negative pairs."""
        videos, texts = self._group.gather(torch.stack([videos, texts], dim=1), len(rows)).unbind(1)
        return videos @ texts.T, self._task.compute_negative_mask(rows).to(videos.device)


class TargetObjective:
    """Fits the outputs to each video's labels and ratings. Texts, if given, add a ranking loss."""

    def __init__(self, task: Task, model: Embedder, group: WorkerGroup) -> None:
        # This model is small and randomly initialized, so it needs a higher learning rate and more epochs.
        self.learning_rate = 4 * task.recipe.learning_rate
        self.patience = 2 * task.recipe.patience
        self._task, self._model, self._group = task, model, group
        self._validation = task.examples.read_frames(task.validation[group.local_slice])
        self._rarity = sum(target.compute_rarity(task.training) for target in task.targets)

    def initialize_weights(self, shard: TrainingShard) -> None:
        """Set the output bias to the class priors, so that the first steps need not learn them."""
        assert self._model.video.predict
        priors = np.concatenate([target.compute_prior(self._task.training) for target in self._task.targets])
        self._model.video.predict.bias.data.copy_(torch.from_numpy(priors))

    def compute_loss(self, encoding: Encoding, texts: Tensor | None, rows: np.ndarray) -> Tensor:
        assert encoding.outputs is not None
        loss = self._compute_row_losses(self._group.gather(encoding.outputs, len(rows)), rows).mean()
        if texts is None:
            return loss
        pairs = self._group.gather(torch.stack([encoding.embedding, texts], dim=1), len(rows))
        has_text = self._task.text_ids[rows] >= 0
        videos, texts = pairs[torch.from_numpy(has_text)].unbind(1)
        similarity = videos @ F.normalize(texts - texts.mean(dim=0)).T
        negative = self._task.compute_negative_mask(rows[has_text]).to(videos.device)
        text_losses = losses.info_nce_loss(similarity, negative, _TEXT_TEMPERATURE)
        return loss + _TEXT_WEIGHT * text_losses.sum() / len(rows)

    def compute_validation_losses(self) -> np.ndarray:
        """Return the losses at the best scale of the outputs, since blending refits that scale."""
        self._model.eval()
        rows = self._task.validation
        outputs = self._group.gather(self._model.predict(self._validation), len(rows))
        return _select_lowest([self._compute_row_losses(outputs * scale, rows) for scale in _OUTPUT_SCALES])

    def is_eligible(self, gains: np.ndarray) -> bool:
        return True

    def get_write_weights(self, rows: np.ndarray) -> np.ndarray:
        """Weight `rows` by inverse class frequency, so that the memory also holds rare classes."""
        return np.asarray(self._rarity)[rows]

    def _compute_row_losses(self, outputs: Tensor, rows: np.ndarray) -> Tensor:
        targets = self._task.targets
        parts = zip(targets, outputs.split([target.width for target in targets], dim=1), strict=True)
        terms = [
            _LOSSES[target.kind](part, torch.tensor(target.to_dense(rows)).to(part)) for target, part in parts
        ]
        return torch.stack(terms).sum(dim=0)


def _select_lowest(candidates: list[Tensor]) -> np.ndarray:
    """Return the per-row losses in `candidates` that have the lowest mean."""
    stacked = torch.stack(candidates)
    return stacked[stacked.mean(dim=1).argmin()].numpy(force=True)
