"""Pretrained networks from timm, open_clip and torchvision, each as one module from pixels to vectors."""

import hashlib
import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import torch
from huggingface_hub import snapshot_download
from huggingface_hub.utils import disable_progress_bars
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from footage.digest import compute_digest
from footage.encoders.names import PROBE_BACKBONE, ModelSource
from footage.encoders.preprocessing import Preprocessing
from footage.encoders.resampling import FILTERS
from footage.errors import InputError

_TRUNK_DEPTHS = (2 / 3, 5 / 6, 1)
# open_clip's copy of SigLIP 2 resizes differently from the original, and drops punctuation, as in "l'homme".
_CONFIG_OVERRIDES = {
    "timm/ViT-B-16-SigLIP2": ({"interpolation": "bilinear"}, {"tokenizer_kwargs": {"clean": "lower"}})
}
_CLIP_FRAMES = 16  # for torchvision's video models
_CONFIG_FILES = ["*.json", "*.model", "*.txt"]  # configurations and tokenizers, without the weights


@dataclass(frozen=True)
class OpenClipModel:
    """Both towers. It is not an nn.Module, so that the text tower stays out of a Network's state dict."""

    name: str  # as open_clip knows it
    model: Any
    text_config: dict[str, Any]
    directory: Path | None  # None for one of open_clip's built-in architectures


class Network(nn.Module):
    """Maps uint8 pixels, (batch, [frames,] height, width, 3), to features, (batch, width)."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(
        self, body: nn.Module, recipe: Preprocessing, mean: Sequence[float], std: Sequence[float]
    ) -> None:
        super().__init__()
        self.body = body
        self.recipe = recipe
        self.clip: OpenClipModel | None = None
        self.overrides: list[str] = []  # architecture changes that the weights do not reflect
        self.plain = "", 0  # the digest and width of a network whose features are the last columns
        shape = (1, 3, 1, 1) if recipe.span == 1 else (1, 3, 1, 1, 1)
        self.register_buffer("mean", 255 * torch.tensor(mean, dtype=torch.float32).view(shape))
        self.register_buffer("std", 255 * torch.tensor(std, dtype=torch.float32).view(shape))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        order = (0, 3, 1, 2) if self.recipe.span == 1 else (0, 4, 1, 2, 3)
        return self.body((pixels.permute(order).float() - self.mean) / self.std)

    def compute_digest(self) -> str:
        """Hash the weights, preprocessing and overrides, independently of where the weights came from."""
        weights = hashlib.sha256()
        for tensor in self.state_dict().values():
            weights.update(tensor.contiguous().numpy().data if tensor.ndim else b"")
        return compute_digest(weights.hexdigest(), asdict(self.recipe), *self.overrides)


class InnerLayers(nn.Module):
    """Concatenates a ViT's class tokens after blocks 10 and 12 of 12, and its mean patch after block 8.

    Composition and texture, which predict memorability, are stronger there than in the last layer.
    """

    def __init__(self, visual: Any) -> None:
        super().__init__()
        self.visual = visual

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        depth = len(self.visual.transformer.resblocks)
        states = self.visual.forward_intermediates(
            pixels, intermediates_only=True, output_fmt="NLC", output_extra_tokens=True
        )
        tokens = states["image_intermediates_prefix"]
        patches = states["image_intermediates"]
        parts = tokens[depth * 5 // 6 - 1][:, 0], tokens[-1][:, 0], patches[depth * 2 // 3 - 1].mean(dim=1)
        return torch.cat([functional.normalize(part, dim=-1) for part in parts], dim=-1)


class TrunkLayers(nn.Module):
    """Concatenates mean patches at several depths and the usual output, for SigLIP-style timm ViTs."""

    def __init__(self, visual: Any) -> None:
        super().__init__()
        self.visual = visual

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        trunk = self.visual.trunk
        blocks = [round(fraction * len(trunk.blocks)) - 1 for fraction in _TRUNK_DEPTHS]
        last, patches = trunk.forward_intermediates(pixels, indices=blocks, output_fmt="NLC")
        means = (functional.normalize(tokens, dim=-1).mean(dim=1) for tokens in patches)
        parts = [functional.normalize(mean, dim=-1) for mean in means]
        return torch.cat([*parts, self.visual.head(trunk.forward_head(last))], dim=-1)


class _ZeroInitialization(TorchFunctionMode):
    """Replace random initialization, which takes seconds, by zeros, in a model that is loaded strictly."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ in ("normal_", "uniform_", "kaiming_uniform_"):
            return nn.init.zeros_(args[0] if args else kwargs["tensor"])
        return func(*args, **kwargs or {})


def pin_revision(source: ModelSource) -> ModelSource:
    """Return `source` with its repository's commit as the revision, if it is on the hub."""
    with translate_load_errors(source):
        if repository := _find_repository(source):
            return replace(source, revision=_download_config(repository, source).name)
        return source if source.model == PROBE_BACKBONE else replace(source, revision="")


def load_network(source: ModelSource) -> Network:
    with translate_load_errors(source):
        network = _load_base_network(source)
        if network.recipe.interpolation not in FILTERS:
            raise ValueError(f"it resizes by {network.recipe.interpolation}, which is not supported.")
        if source.output == "layers":
            _expose_layers(network)
    if source.output == "probabilities":
        network.body = nn.Sequential(network.body, nn.Softmax(dim=-1))
    return network.eval().requires_grad_(False)


def _expose_layers(network: Network) -> None:
    if network.clip is None:
        raise ValueError("#layers needs an open_clip model.")
    if hasattr(network.body, "trunk"):
        width = network(torch.zeros(1, *network.recipe.crop, 3)).shape[1]
        network.plain = network.compute_digest(), width
        network.body = TrunkLayers(network.body)
        network.overrides.append(f"layers {_TRUNK_DEPTHS}")
    else:
        network.body = InnerLayers(network.body)
        network.recipe = replace(network.recipe, fit="squash")
    network.clip = None


@contextmanager
def translate_load_errors(source: ModelSource) -> Iterator[None]:
    try:
        with disable_progress_bars():
            yield
    except Exception as error:  # each library has its own errors for an unknown name or a failed download
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"Cannot load the backbone {source.model!r}: {cause} "
            "Check the name and the network connection, or give a directory of weights."
        ) from error


def _load_base_network(source: ModelSource) -> Network:
    library, _, name = source.model.partition(":")
    if source.model == PROBE_BACKBONE:
        return _make_probe_network(name)
    if library == "torchvision":
        return _load_torchvision(name, source)
    if library == "open_clip":
        return _load_open_clip_tag(name, source)
    if source.is_directory:
        name = f"local-dir:{source.model}"
        is_clip = Path(source.model, "open_clip_config.json").exists()
        return _load_open_clip(name) if is_clip else _load_timm(name, source)
    if library == "hf-hub":
        directory = _download_config(name, source)
        if not (directory / "open_clip_config.json").exists():
            return _load_timm(f"hf-hub:{name}@{directory.name}", source)
        _download_weights(name, directory.name)
        preprocessing, text_config = _CONFIG_OVERRIDES.get(name, (None, {}))
        return _load_open_clip(f"local-dir:{directory}", text_config, force_preprocess_cfg=preprocessing)
    repository = _find_repository(source)
    overlay = {"hf_hub_id": f"{repository}@{source.revision}"} if repository and source.revision else None
    return _load_timm(source.model.removeprefix("timm:"), source, overlay)


def _find_repository(source: ModelSource) -> str | None:
    library, _, name = source.model.partition(":")
    if source.is_directory or library in ("torchvision", "probe"):
        return None
    if library == "hf-hub":
        return name
    if library == "open_clip":
        return os.path.dirname(_get_tag_config(name).get("hf_hub", "")) or None
    import timm

    config = timm.get_pretrained_cfg(source.model.removeprefix("timm:"))
    return config.hf_hub_id if config else None


def _download_config(repository: str, source: ModelSource) -> Path:
    """Download the configuration files of `repository`. The returned directory is named after the commit."""
    return Path(snapshot_download(repository, revision=source.revision or None, allow_patterns=_CONFIG_FILES))


def _load_timm(name: str, source: ModelSource, overlay: dict[str, str] | None = None) -> Network:
    import timm

    model: Any = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay)
    if source.output != "probabilities":
        model.reset_classifier(0)
    config = timm.data.resolve_model_data_config(model)
    _, height, width = config["input_size"]
    resize = math.floor(height / config["crop_pct"]), math.floor(width / config["crop_pct"])
    fits: dict[str, Literal["shortest", "longest", "squash"]] = {"squash": "squash", "border": "longest"}
    red, green, blue = (round(255 * mean) for mean in config["mean"])
    fit = fits.get(config["crop_mode"], "shortest")
    recipe = Preprocessing((height, width), resize, fit, config["interpolation"], (red, green, blue))
    return Network(model, recipe, config["mean"], config["std"])


def _make_probe_network(architecture: str) -> Network:
    import timm

    with torch.random.fork_rng(devices=()):
        torch.manual_seed(0)
        model = timm.create_model(architecture, img_size=64, num_classes=0)
    return Network(model, Preprocessing((64, 64), (64, 64), "squash", "bilinear"), [0.5] * 3, [0.5] * 3)


def _get_tag_config(name: str) -> dict[str, Any]:
    import open_clip

    architecture, _, tag = name.partition("/")
    if config := open_clip.get_pretrained_cfg(architecture, tag):
        return config
    tags = ", ".join(open_clip.list_pretrained_tags_by_model(architecture)) or "none"
    raise ValueError(f"open_clip has no weights {tag!r} for {architecture}. Its tags: {tags}.")


def _load_open_clip_tag(name: str, source: ModelSource) -> Network:
    """Load ARCHITECTURE/TAG. Force QuickGELU if the tag needs it, since open_clip would only warn."""
    import open_clip

    architecture, _, weights = name.partition("/")
    tag = _get_tag_config(name)
    if tag.get("hf_hub"):
        repository, file = os.path.split(tag["hf_hub"])
        weights = _download_weights(repository, source.revision, file)
    forced = tag.get("quick_gelu", False) and not open_clip.get_model_config(architecture).get("quick_gelu")
    preprocessing = {key: tag[key] for key in ("mean", "std", "interpolation", "resize_mode") if key in tag}
    network = _load_open_clip(
        architecture, pretrained=weights, force_quick_gelu=forced, force_preprocess_cfg=preprocessing
    )
    network.overrides = ["quick_gelu"] if forced else []
    return network


def _download_weights(repository: str, revision: str, file: str = "") -> str:
    from open_clip.pretrained import download_pretrained_from_hf

    return download_pretrained_from_hf(repository, file or None, revision or None)


def _load_open_clip(name: str, text_config: dict[str, Any] | None = None, **options: Any) -> Network:
    import open_clip

    with _ZeroInitialization():
        model = open_clip.create_model(name, require_pretrained=True, **options)
    config = open_clip.get_model_preprocess_cfg(model)
    size = tuple(config["size"]) if isinstance(config["size"], Sequence) else (config["size"],) * 2
    fill = (config["fill_color"],) * 3
    recipe = Preprocessing(size, size, config["resize_mode"], config["interpolation"], fill)
    network = Network(model.visual, recipe, config["mean"], config["std"])
    directory = Path(name.removeprefix("local-dir:")) if name.startswith("local-dir:") else None
    if directory:
        architecture = json.loads((directory / "open_clip_config.json").read_bytes())["model_cfg"]
    else:
        architecture = open_clip.get_model_config(name)
    text_config = architecture["text_cfg"] | (text_config or {})
    network.clip = OpenClipModel(name, model.eval().requires_grad_(False), text_config, directory)
    return network


def _load_torchvision(name: str, source: ModelSource) -> Network:
    from torchvision import models

    weights = models.get_model_weights(name).DEFAULT
    model = models.get_model(name, weights=weights, progress=False)
    if source.output != "probabilities":
        last = [path for path, layer in model.named_modules() if isinstance(layer, nn.Linear)][-1]
        model.set_submodule(last, nn.Identity())
    preset = weights.transforms()
    recipe = Preprocessing(
        (preset.crop_size[0], preset.crop_size[-1]),
        (preset.resize_size[0], preset.resize_size[-1]),
        "squash" if len(preset.resize_size) == 2 else "shortest",
        preset.interpolation.value,
        span=_CLIP_FRAMES if "video" in type(model).__module__ else 1,
    )
    return Network(model, recipe, preset.mean, preset.std)
