"""Parse a backbone name into a model, one of its outputs, and a revision of its weights."""

import os
import re
from dataclasses import dataclass, replace
from typing import Literal, Self, cast

Output = Literal["features", "probabilities", "layers", "sentences"]
Precision = Literal["auto", "float32", "bfloat16", "int8"]

DEFAULT_BACKBONE = "siglip2"
PROBE_BACKBONE = "probe:test_vit"  # a tiny transformer with seeded weights, for `reelray doctor`
SHORT_NAMES = {
    "siglip2": "hf-hub:timm/ViT-B-16-SigLIP2",  # google/siglip2-base-patch16-224, laid out for open_clip
    "siglip2-layers": "hf-hub:timm/ViT-B-16-SigLIP2#layers",
    "clip": "hf-hub:timm/vit_base_patch32_clip_224.openai",
    "clip-layers": "hf-hub:timm/vit_base_patch16_clip_224.openai#layers",
    "resnet50": "resnet50.a1_in1k",
    "resnet101": "resnet101.a1h_in1k",
    "densenet121": "densenet121.ra_in1k",
    "inception": "inception_v3.tv_in1k#probabilities",
    "r3d": "torchvision:r3d_18#probabilities",
}

_OUTPUT = re.compile(r"#(probabilities|layers|sentences)$")
_REVISION = re.compile(r"@([^#]+)")


@dataclass(frozen=True)
class ModelSource:
    """A model reference, written as MODEL[@REVISION][#OUTPUT]."""

    model: str  # a timm name, hf-hub:REPO, open_clip:MODEL/TAG, torchvision:NAME or a directory
    output: Output = "features"
    revision: str = ""  # a commit on the hub

    @classmethod
    def from_name(cls, name: str) -> Self:
        name, revision = split_revision(name)
        name = SHORT_NAMES.get(name, name)
        output = _OUTPUT.search(name)
        model = _OUTPUT.sub("", name)
        if _is_directory_path(model):
            model = os.path.abspath(os.path.expanduser(model))
        return cls(model, cast(Output, output[1]) if output else "features", revision)

    @property
    def is_directory(self) -> bool:
        return os.path.isabs(self.model)

    @property
    def is_built_in(self) -> bool:
        """Whether reelray chose the model, in which case a failed conversion is an error."""
        built_in = {name.partition("#")[0] for name in SHORT_NAMES.values()}
        return self.model in {*built_in, PROBE_BACKBONE} or self.output == "sentences"

    @property
    def display_name(self) -> str:
        """The short name if there is one, and otherwise `model`."""
        full_name = str(replace(self, revision=""))
        return next((name for name, target in SHORT_NAMES.items() if target == full_name), self.model)

    def __str__(self) -> str:
        output = "" if self.output == "features" else f"#{self.output}"
        return join_revision(self.model, self.revision) + output


def split_revision(name: str) -> tuple[str, str]:
    """Return `name` without its revision, and the revision or "" if it has none."""
    match = None if _is_directory_path(name) else _REVISION.search(name)
    return (name.replace(match[0], ""), match[1]) if match else (name, "")


def join_revision(name: str, revision: str) -> str:
    return f"{name}@{revision}" if revision else name


def derive_set_name(name: str) -> str:
    base_name = split_revision(name)[0].rstrip("/").rpartition(":")[2]
    if not name.startswith("open_clip:"):
        base_name = os.path.basename(base_name)
    return re.sub(r"[^\w.-]+", "-", base_name).strip("._-") or "features"


def _is_directory_path(name: str) -> bool:
    """Require path syntax, so that a local directory never shadows a model of the same name."""
    return name.startswith(("/", ".", "~")) or ("/" in name and ":" not in name)
