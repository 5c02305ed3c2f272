"""Ranking losses over a batch in which video i matches text i, and losses on labels and ratings."""

import torch
import torch.nn.functional as F
from torch import Tensor

_LABEL_SMOOTHING = 0.05


def compute_negative_mask(groups: Tensor, text_ids: Tensor) -> Tensor:
    """Return the mask of (video, text) pairs that share neither a group nor a text."""
    return (groups[:, None] != groups) & (text_ids[:, None] != text_ids)


def triplet_loss(similarity: Tensor, negative_mask: Tensor, margin: float) -> Tensor:
    """Return the mean over negatives of max(0, s(video, negative) - s(video, positive) + margin) (eq. 1)."""
    violations = F.relu(similarity - similarity.diagonal()[:, None] + margin)
    return (violations * negative_mask).sum() / negative_mask.sum().clamp(min=1)


def info_nce_loss(similarity: Tensor, negative_mask: Tensor, temperature: float) -> Tensor:
    """Return each pair's cross-entropy against its negatives, averaged over both retrieval directions."""
    positive_mask = torch.eye(len(similarity), dtype=torch.bool, device=similarity.device)
    logits = (similarity / temperature).masked_fill(~(negative_mask | positive_mask), -torch.inf)
    return (logits.logsumexp(0) + logits.logsumexp(1)) / 2 - logits.diagonal()


def multiclass_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return each row's cross-entropy. `labels` is one-hot (rows, classes), and zero in an unlabeled row."""
    row_losses = F.cross_entropy(logits, labels, reduction="none", label_smoothing=_LABEL_SMOOTHING)
    return row_losses * labels.amax(1)


def multilabel_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, labels, reduction="none").sum(1) * labels.amax(1)


def regression_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Return each row's Huber loss. Both inputs are standardized (rows, 1); an unknown `target` is NaN."""
    return (F.huber_loss(predicted, target.nan_to_num(), reduction="none") * target.isfinite())[:, 0]
