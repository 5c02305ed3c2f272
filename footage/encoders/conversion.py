"""Fill the model cache: `python -m footage.encoders.conversion card|image|text BACKBONE`.

Each step is announced on stdout. The last line of stderr is the message of an expected error.
"""

import sys
from dataclasses import asdict
from pathlib import Path

import torch
from filelock import FileLock
from torch import nn

from footage.encoders.engines import create_openvino_engine, import_openvino
from footage.encoders.model_cache import (
    EXIT_CONVERSION_ERROR,
    EXIT_LOAD_ERROR,
    METADATA_FILE,
    ConversionError,
    ModelMetadata,
    get_model_directory,
)
from footage.encoders.names import ModelSource
from footage.encoders.networks import Network, load_network, pin_revision, translate_load_errors
from footage.encoders.text_towers import TextTower, load_sentence_tower, load_text_tower
from footage.encoders.tokens import tokenize_texts
from footage.errors import InputError
from footage.io.storage import Location

_MIN_COSINE = 0.999  # between the converted model and torch, both in float32


def main(part: str, name: str) -> None:
    requested = ModelSource.from_name(name)
    source = pin_revision(requested)
    directory = get_model_directory(source)
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / "lock"):
        model_file = directory / f"{part}.xml"
        if model_file.exists() and (get_model_directory(requested) / METADATA_FILE).exists():
            return  # another process held the lock
        metadata, network, tower = _load_towers(source)
        for alias in (source, requested):
            Location.from_path(get_model_directory(alias) / METADATA_FILE).write_json(asdict(metadata))
        if part == "image" and network:
            print(f"Converting {source.display_name} for OpenVINO.", flush=True)
            _export_model(network, _make_example_pixels(network), [0], model_file)
        elif part == "text" and tower and tower.cleaning:
            print(f"Converting the text encoder of {source.display_name} for OpenVINO.", flush=True)
            tower.tokenizer.save(str(directory / "tokenizer.json"), pretty=False)
            dynamic_axes = [0] if tower.tokenizer.padding else [0, 1]
            _export_model(tower.module, _make_example_tokens(tower), dynamic_axes, model_file)


def _load_towers(source: ModelSource) -> tuple[ModelMetadata, Network | None, TextTower | None]:
    """Load and run both towers of `source`, so that a broken model fails before any extraction."""
    if source.output == "sentences":
        encoder = load_sentence_tower(source)
        return ModelMetadata(str(source), source.revision, None, True, encoder.cleaning, "", 0), None, encoder
    network = load_network(source)
    with translate_load_errors(source):
        network(_make_example_pixels(network)[:1])
        tower = load_text_tower(network.clip) if network.clip else None
        if tower:
            tower.module(_make_example_tokens(tower)[:1])
    digest, cleaning = network.compute_digest(), tower.cleaning if tower else ""
    metadata = ModelMetadata(str(source), digest, network.recipe, bool(tower), cleaning, *network.plain)
    return metadata, network, tower


def _make_example_pixels(network: Network) -> torch.Tensor:
    span = [network.recipe.span] if network.recipe.span > 1 else []
    shape = (2, *span, *network.recipe.crop, 3)
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def _make_example_tokens(tower: TextTower) -> torch.Tensor:
    return torch.tensor(tokenize_texts(tower.tokenizer, tower.cleaning, ["a cat sits on a mat"] * 2))


@torch.no_grad()
def _export_model(module: nn.Module, example: torch.Tensor, dynamic_axes: list[int], file: Path) -> None:
    """Save `module` as an OpenVINO model, once it agrees with torch on a batch of another shape."""
    shape = [-1 if axis in dynamic_axes else size for axis, size in enumerate(example.shape)]
    probe = example[tuple(slice(1, None) if size < 0 else slice(None) for size in shape)].contiguous()
    try:
        openvino = import_openvino()
        dynamic_shapes = [dict.fromkeys(dynamic_axes, torch.export.Dim.DYNAMIC)]
        program = torch.export.export(module.eval(), (example,), dynamic_shapes=dynamic_shapes)
        model = openvino.convert_model(program, input=[shape])
        # Attention slices one weight matrix in three, and only constant weights can be quantized.
        openvino.passes.ConstantFolding().run_on_model(model)
        actual = torch.from_numpy(create_openvino_engine(model, 0, "float32")(probe.numpy()))
    except Exception as error:  # OpenVINO and torch.export raise many types
        raise ConversionError(f"{type(error).__name__}: {' '.join(str(error).split())[:300]}") from error
    if not (cosine := float(torch.cosine_similarity(actual, module(probe)).min())) >= _MIN_COSINE:
        raise ConversionError(f"the converted model agrees with torch at a cosine of only {cosine:.3f}")
    partial_file = file.with_stem("unfinished")
    openvino.save_model(model, partial_file, compress_to_fp16=False)
    partial_file.with_suffix(".bin").replace(file.with_suffix(".bin"))
    partial_file.replace(file)  # last, since it marks the conversion as complete


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (InputError, ConversionError) as error:
        print(f"\n{error}", file=sys.stderr)
        sys.exit(EXIT_LOAD_ERROR if isinstance(error, InputError) else EXIT_CONVERSION_ERROR)
