"""The settings that determine a feature set's vectors and their use."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

from footage.digest import compute_digest
from footage.encoders.names import Precision, join_revision
from footage.video.sampling import Sampling

type Pooling = Literal["mean", "unit-mean", "joined"]  # over a video's frames, for score models
type Role = Literal["general", "paper-semnet", "paper-scores", "words"]


@dataclass(frozen=True)
class FeatureSpec:
    backbone: str | None  # None for imported vectors
    weights: str = ""  # a digest of the weights and their preprocessing
    sampling: Sampling = field(default_factory=Sampling)
    views: int = 0  # if not 0, each frame has this many rows: random crops and flips
    revision: str = ""  # the commit on the hub that the weights came from
    pooling: Pooling = "mean"
    role: Role = "general"
    superseded: bool = False  # other settings have since taken the set's name
    precision: Precision = "bfloat16"  # as requested; vectors of all precisions are interchangeable

    @cached_property
    def key(self) -> str:
        """A digest that interchangeable sets share, even if a weights directory has moved."""
        return compute_digest(self.weights, self.sampling.identity, self.views)

    @property
    def is_visual(self) -> bool:
        """Whether the vectors were extracted from frames, not imported or from a transcript."""
        return self.backbone is not None and self.role != "words"

    @property
    def pinned_backbone(self) -> str:
        return join_revision(self.backbone or "", self.revision)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> FeatureSpec:
        sampling = Sampling(**{**saved["sampling"], "frames": tuple(saved["sampling"]["frames"])})
        return cls(**{**saved, "sampling": sampling})


def get_default_pooling(backbone: str | None, name: str) -> Pooling:
    """Return the memorability paper's pooling for `backbone`, or for `name` if the set is imported."""
    if backbone is None:
        return "unit-mean" if name.lower().startswith(("resnet", "densenet")) else "mean"
    if backbone in ("colour", "lbp", "inception"):
        return "joined"
    return "mean" if backbone in ("motion", "r3d") else "unit-mean"
