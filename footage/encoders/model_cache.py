"""This machine's cache of prepared networks. A CPU worker that finds one here never imports torch.

MODEL-DIGEST/card-N.json    ModelMetadata: the preprocessing and the digest of the weights
MODEL-DIGEST/PART.xml       the image or text tower, converted for OpenVINO
"""

import json
import os
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Literal

from footage.digest import compute_digest
from footage.encoders.names import ModelSource
from footage.encoders.preprocessing import Preprocessing
from footage.errors import InputError, ReelrayError
from footage.io.processes import build_child_environment, build_module_command
from footage.progress import log_message

type Part = Literal["image", "text"]

EXIT_LOAD_ERROR = 2  # exit statuses of `footage.encoders.conversion`
EXIT_CONVERSION_ERROR = 3
_CACHE_VERSION = 4  # increment when conversion changes
METADATA_FILE = f"card-{_CACHE_VERSION}.json"


class ConversionError(ReelrayError):
    """OpenVINO cannot convert a user's own network, which torch can still run."""


@dataclass(frozen=True)
class ModelMetadata:
    source: str  # with its revision, if it is on the hub
    weights: str  # a digest of the weights and the preprocessing
    recipe: Preprocessing | None  # None for a text-only model
    has_text: bool
    text_cleaning: str  # a key of CLEANINGS, or empty if the text tower runs only in torch
    plain_weights: str  # the digest of the network whose features are this one's last columns, if any
    plain_width: int

    @classmethod
    def from_file(cls, file: Path) -> ModelMetadata:
        fields = json.loads(file.read_bytes())
        if recipe := fields["recipe"]:
            recipe = {name: tuple(v) if isinstance(v, list) else v for name, v in recipe.items()}
            fields["recipe"] = Preprocessing(**recipe)
        return cls(**fields)


def get_cache_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "reelray"


def require_writable_cache() -> None:
    """Create the cache directory. Raises ReelrayError if it cannot be written to."""
    try:
        get_cache_root().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=get_cache_root()).close()
    except OSError as error:
        raise ReelrayError(
            f"Cannot write to the model cache {get_cache_root()}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a writable directory."
        ) from error


def get_model_directory(source: ModelSource) -> Path:
    """Return the cache directory of `source`. Without a revision, it holds only metadata that pins one."""
    model = Path(source.model)
    files = sorted(model.iterdir()) if source.is_directory and model.is_dir() else []
    file_stats = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    key = compute_digest(_CACHE_VERSION, str(source), file_stats)
    return get_cache_root() / f"{model.name.rpartition(':')[2][:40]}-{key}"


def list_cached_models() -> list[ModelMetadata]:
    models = map(ModelMetadata.from_file, sorted(get_cache_root().glob(f"*/{METADATA_FILE}")))
    return list({model.source: model for model in models}.values())


def get_converted_model(source: ModelSource, part: Part) -> Path:
    """Return the OpenVINO file of the tower `part`, converting it if needed. Failures are not cached."""
    file = get_model_directory(source) / f"{part}.xml"
    if not file.exists():
        prepare_model(source, part)
    return file


def prepare_model(source: ModelSource, part: Part | Literal["card"]) -> None:
    """Download `source`, write its metadata and convert `part`, in a child process that frees its memory."""
    require_writable_cache()
    log_message(f"Loading {source.display_name}, with a download if needed. This happens once on a machine.")
    command = build_module_command("footage.encoders.conversion", part, str(source))
    env = build_child_environment()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        with Popen(command, env=env, stdout=PIPE, stderr=log, text=True, errors="replace") as child:
            try:
                for step in child.stdout or ():
                    log_message(step.rstrip())
            except BaseException:
                child.kill()
                raise
        log.seek(0)
        stderr = log.read().strip()
    cause = stderr.rpartition("\n")[2]
    if child.returncode == EXIT_LOAD_ERROR:
        raise InputError(cause)
    if child.returncode == EXIT_CONVERSION_ERROR:
        versions = f"torch {version('torch')} and OpenVINO {version('openvino')}"
        message = f"Cannot convert {source.model} with {versions}: {cause}."
        if source.is_built_in:
            raise ReelrayError(f"{message} Install the versions in reelray's uv.lock, and run this again.")
        raise ConversionError(f"{message} It runs in torch instead, more slowly.")
    if child.returncode:
        raise ReelrayError(f"Preparing {source} ended with status {child.returncode}. {stderr[-2000:]}")
