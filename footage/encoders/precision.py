"""Select the precision of a network on a CPU, calibrate it for int8, and start its engine."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from footage.digest import compute_digest
from footage.encoders.engines import (
    Engine,
    create_openvino_engine,
    get_half_precision,
    get_int8_isa,
    read_model,
)
from footage.encoders.model_cache import Part, get_converted_model, require_writable_cache
from footage.encoders.names import PROBE_BACKBONE, SHORT_NAMES, ModelSource, Precision
from footage.encoders.quantization import Int8Recipe, Ranges, measure_ranges, quantize_model
from footage.errors import InputError, ReelrayError
from footage.io.arrays import pack_arrays, read_cached_arrays
from footage.io.storage import Location
from footage.progress import log_message

type MakeBatches = Callable[[], list[NDArray[Any]]]  # calibration inputs; the last batch is for validation

# `auto` selects int8 only for these towers. `python -m benchmarks.precision` measures the accuracy loss.
_RECIPES = {
    (SHORT_NAMES["siglip2"], "image"): Int8Recipe(
        r"attn_pool|blocks_0_|blocks_([5-9]|1[01])_mlp_fc2", headroom=1.5
    ),
    (SHORT_NAMES["siglip2"], "text"): Int8Recipe("c_proj|projection", headroom=1.4),
    (SHORT_NAMES["resnet50"], "image"): Int8Recipe(first_in_float=10, balance=0.4, headroom=1.6),
    (SHORT_NAMES["densenet121"], "image"): Int8Recipe(first_in_float=4, balance=0.4, headroom=1.6),
    (PROBE_BACKBONE, "image"): Int8Recipe("blocks_0_"),
}
_DEFAULT_RECIPE = Int8Recipe(r"fc2|c_proj|pool|head|blocks_0_", first_in_float=4, balance=0.5, headroom=1.5)
_MIN_COSINE = {"auto": 0.99, "int8": 0.97}  # on the validation batch, to detect regressions in OpenVINO


class StartedEngine(NamedTuple):
    run: Engine
    precision: str  # float32, bfloat16, float16 or int8


def requires_float32(source: ModelSource, precision: Precision) -> bool:
    """Return whether float32 is required. It is for class probabilities, as softmax amplifies rounding."""
    return precision == "float32" or source.output == "probabilities"


def create_cpu_engine(
    source: ModelSource, part: Part, precision: Precision, thread_count: int, make_batches: MakeBatches
) -> StartedEngine:
    file = get_converted_model(source, part)
    float_type = "float32" if requires_float32(source, precision) else get_half_precision()
    if calibration := calibrate_int8(source, part, precision, make_batches):
        model = read_model(file)
        quantize_model(model, *calibration, has_vnni=get_int8_isa() == "vnni")
        return StartedEngine(create_openvino_engine(model, thread_count, float_type), "int8")
    return StartedEngine(create_openvino_engine(file, thread_count, float_type), float_type)


def calibrate_int8(
    source: ModelSource, part: Part, precision: Precision, make_batches: MakeBatches
) -> tuple[Ranges, Int8Recipe] | None:
    """Return the tower's activation ranges, which are cached, and its recipe. None if it stays in floats.

    Raises ReelrayError if int8 disagrees with float32 on the last calibration batch.
    """
    file = get_converted_model(source, part)
    recipe = _RECIPES.get((source.model, part))
    uses_int8 = precision == "int8" or (precision == "auto" and recipe and get_int8_isa())
    if requires_float32(source, precision) or not uses_int8:
        return None
    recipe = recipe or _DEFAULT_RECIPE
    has_vnni = get_int8_isa() == "vnni"
    key = compute_digest(version("openvino"), vars(recipe), has_vnni)
    ranges_file = Location.from_path(file.with_name(f"{file.stem}-{key}.ranges"))
    if not (cached := read_cached_arrays(ranges_file)):  # no lock, since a complete cache may be read-only
        require_writable_cache()
        with FileLock(file.with_name("lock")):
            if not (cached := read_cached_arrays(ranges_file)):
                log_message(f"Calibrating {source.display_name} for int8.")
                cached = _measure_int8(file, recipe, make_batches, has_vnni)
                ranges_file.write_bytes(pack_arrays(cached[0], **cached[1]))
    ranges, cosine = cached[0], cached[1]["cosine"]
    if not cosine >= _MIN_COSINE[precision]:
        raise (InputError if precision == "int8" else ReelrayError)(
            f"In int8, {source.model} agrees with float32 at a cosine of only {cosine:.2f}. "
            "Use --precision bfloat16."
        )
    return ranges, recipe


def _measure_int8(
    file: Path, recipe: Int8Recipe, make_batches: MakeBatches, has_vnni: bool
) -> tuple[Ranges, dict[str, float]]:
    *batches, check_batch = make_batches()
    ranges = measure_ranges(read_model(file), batches)
    model = read_model(file)
    quantize_model(model, ranges, recipe, has_vnni=has_vnni)
    expected = create_openvino_engine(file, 0, "float32")(check_batch)
    actual = create_openvino_engine(model, 0, "float32")(check_batch)
    norms = np.linalg.norm(expected, axis=1) * np.linalg.norm(actual, axis=1)
    return ranges, {"cosine": float(np.mean(np.vecdot(expected, actual) / norms))}
