"""Classes from their names alone, for `tag` and as a baseline for training."""

from collections.abc import Sequence

import numpy as np

from footage.features.store import FeatureSet
from linear.heads import compute_log_probabilities
from linear.pooling import compute_mean_directions
from reelray.embedding.sentences import get_text_encoder

_PROMPTS = ("{}", "a photo of {}", "a video of {}", "a video about {}", "a scene that shows {}")
_LOGIT_SCALE = 100  # that CLIP and SigLIP are trained with


def predict_zero_shot(
    features: FeatureSet, ids: Sequence[str], classes: Sequence[str], device: str
) -> np.ndarray:
    """Return probabilities of shape (videos, classes). The features' backbone must have a text encoder."""
    prompts = [prompt.format(name.replace("_", " ")) for name in classes for prompt in _PROMPTS]
    vectors = get_text_encoder(features.spec.pinned_backbone, device).encode(prompts)
    class_vectors = compute_mean_directions(vectors, np.arange(0, len(prompts) + 1, len(_PROMPTS)))
    directions = (compute_mean_directions(b.vectors, b.offsets) for b in features.iter_batches(ids))
    cosines = np.concatenate([batch @ class_vectors.T for batch in directions])
    return np.exp(compute_log_probabilities(_LOGIT_SCALE * cosines.astype(np.float64), multilabel=False))
