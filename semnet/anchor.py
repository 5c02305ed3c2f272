"""The default variant's initial embedding: pooled pretrained vectors, centered and partly whitened."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from semnet.distributed import WorkerGroup
from semnet.sequences import Sequences

_ADAPTER_GAIN = 0.3  # an adapter should learn more slowly than randomly initialized weights
_VIDEO_DAMPING = 5  # relative to the texts': captions concentrate on a few topics far more than frames do
_RIDGE_PENALTY = 3.0
_POOL_CHUNK_VECTORS = 4096


class Anchor(nn.Module):
    """Maps pooled vectors into the joint space. The residual adapter is initialized to zero."""

    centre: Tensor  # (input_size,)
    start: Tensor  # (size, input_size): the initial projection

    def __init__(self, input_size: int, size: int, *, adapter: bool) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(input_size))
        self.register_buffer("start", torch.eye(size, input_size))
        self.adapter = nn.Parameter(torch.zeros(size, size)) if adapter else None

    def forward(self, pooled: Tensor) -> Tensor:
        vectors = F.normalize(F.linear(pooled - self.centre, self.start))
        return vectors if self.adapter is None else vectors + F.linear(vectors, self.adapter) * _ADAPTER_GAIN

    @torch.no_grad()
    def compute_matrix(self) -> Tensor:
        """Return the matrix M for which `(pooled - centre) @ M` is parallel to `forward(pooled)`."""
        if self.adapter is None:
            return self.start.T
        return (self.start + self.adapter @ self.start * _ADAPTER_GAIN).T


def pool_vectors(vectors: Sequences) -> Tensor:
    """Return the L2-normalized mean of the L2-normalized `vectors` of each sequence."""
    return F.normalize(Sequences(F.normalize(vectors.values), vectors.lengths).compute_means())


def pool_in_chunks(vectors: Sequences) -> Tensor:
    """Return `pool_vectors(vectors)`, without a second copy of all the vectors."""
    pooled = [pool_vectors(chunk) for chunk in vectors.iter_chunks(_POOL_CHUNK_VECTORS)]
    return torch.cat(pooled) if pooled else vectors.values  # a worker may have no rows


def fit_anchors(
    video: Anchor, text: Anchor, videos: Tensor, texts: Tensor, group: WorkerGroup, *, joint: bool
) -> None:
    """Initialize both anchors in closed form, from each worker's pooled training `videos` and `texts`.

    Whitening stops a few broad topics from dominating the similarities. Unless `joint`, videos are mapped
    into the text space by ridge regression.
    """

    def sum_workers(part: Tensor) -> Tensor:
        return group.all_reduce(part.to(video.centre.device, torch.float64)).cpu()

    count = int(sum_workers(torch.tensor(len(videos))))
    video.centre.copy_(sum_workers(videos.sum(0)) / count)
    text.centre.copy_(sum_workers(texts.sum(0)) / count)
    videos, texts = F.normalize(videos - video.centre.cpu()), F.normalize(texts - text.centre.cpu())
    damping = 2 + texts.shape[1] / count  # a covariance from few rows needs more regularization
    text.start.copy_(_compute_whitening(sum_workers(texts.T @ texts), damping))
    scatter = sum_workers(videos.T @ videos)
    if joint:
        video.start.copy_(_compute_whitening(scatter, damping * _VIDEO_DAMPING))
    else:
        scatter.diagonal().add_(_RIDGE_PENALTY)
        text_embeddings = F.normalize(texts @ text.start.cpu().T)
        video.start.copy_(torch.linalg.solve(scatter, sum_workers(videos.T @ text_embeddings)).T)


def _compute_whitening(scatter: Tensor, damping: float) -> Tensor:
    """Return (scatter / mean eigenvalue + damping) ** -1/2, which scales eigenvectors without rotation."""
    variances, directions = torch.linalg.eigh(scatter)
    return directions * (variances / variances.mean().clamp(min=1e-12) + damping).rsqrt() @ directions.T
