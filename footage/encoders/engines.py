"""Run a network on a batch: OpenVINO on a CPU, torch on an accelerator."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from footage.encoders.devices import count_usable_cores

if TYPE_CHECKING:
    from torch import nn

type Engine = Callable[[NDArray[Any]], NDArray[np.float32]]  # (batch, ...) -> (batch, width)
type FloatType = Literal["float32", "bfloat16", "float16"]

_CUDA_CHUNK_COUNT = 4
_MIN_CHUNK_ROWS = 64
_core_lock = threading.Lock()
_mps_lock = threading.Lock()  # Metal aborts the process if two threads use it at once


def import_openvino() -> Any:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # else the import sends telemetry
    import openvino
    import openvino.opset13
    import openvino.passes

    return openvino


def _get_core() -> Any:
    """Return the process's only OpenVINO Core.

    Each Core installs a signal stack for its thread, and restores the previous one when it is destroyed.
    If two are destroyed out of order, that stack has been freed, and the next signal crashes the process.
    """
    with _core_lock:
        return _create_core()


@cache
def _create_core() -> Any:
    return import_openvino().Core()


def read_model(file: Path) -> Any:
    return _get_core().read_model(file)


def cpu_has_bfloat16() -> bool:
    return get_half_precision() == "bfloat16"


def get_half_precision() -> FloatType:
    """Return the 16-bit type that this CPU computes natively, or float32 if there is none."""
    features = () if _is_limited_to_avx2() else _get_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return "bfloat16" if "BF16" in features else "float16" if "FP16" in features else "float32"


@cache
def get_int8_isa() -> Literal["vnni", "avx2", ""]:
    """Return the instruction set that makes int8 faster than floats on this CPU, or "" if none is known."""
    info = Path("/proc/cpuinfo")
    flags = set(info.read_text().split()) if info.exists() else set()
    if flags & {"avx512_vnni", "avx_vnni"} and not _is_limited_to_avx2():
        return "vnni"
    return "avx2" if "avx2" in flags else ""


def _is_limited_to_avx2() -> bool:
    """Check oneDNN's instruction set limit, which OpenVINO's reported capabilities ignore."""
    return os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() == "AVX2"


def compile_model(model: Any, float_type: FloatType, thread_count: int) -> Any:
    """Return an inference request for an OpenVINO `model` or its file. `thread_count=0` uses every core."""
    config = {
        "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}[float_type],
        "INFERENCE_NUM_THREADS": thread_count or count_usable_cores(),
        "NUM_STREAMS": 1,
        "ENABLE_CPU_PINNING": False,  # else every worker on a machine takes the same core
    }
    return _get_core().compile_model(model, "CPU", config).create_infer_request()


def create_openvino_engine(model: Any, thread_count: int, float_type: FloatType) -> Engine:
    """Compile `model` for the CPU. A batch that overflows float16 is rerun in float32."""
    request = compile_model(model, float_type, thread_count)
    fallback_model = model if float_type == "float16" else None  # otherwise it need not stay in memory
    get_float32_engine = cache(partial(create_openvino_engine, fallback_model, thread_count))
    lock = threading.Lock()

    def run_batch(batch: NDArray[Any]) -> NDArray[np.float32]:
        with lock:
            vectors = request.infer([batch], share_inputs=True)[0]
        overflowed = float_type == "float16" and not np.isfinite(vectors).all()
        return get_float32_engine("float32")(batch) if overflowed else vectors

    return run_batch


def create_torch_engine(network: nn.Module, device: str, thread_count: int, *, half: bool = False) -> Engine:
    """Move `network` to `device`. `half` applies only on CUDA; a batch that overflows reruns in float32."""
    import torch

    torch.set_num_threads(thread_count)
    torch.backends.cudnn.allow_tf32 = False  # else float32 convolutions keep only 10 bits of mantissa
    lock = _mps_lock if device == "mps" else nullcontext()
    with lock:
        network = network.to(device)
        for weight in network.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)
    copy_stream = torch.cuda.Stream() if device == "cuda" else None

    def copy_to_device(batch: torch.Tensor) -> Iterator[torch.Tensor]:
        """On CUDA, yield `batch` in chunks, each copied from pinned memory while the previous one runs."""
        if copy_stream is None:
            yield batch.to(device)
            return
        for chunk in batch.split(max(-(-len(batch) // _CUDA_CHUNK_COUNT), _MIN_CHUNK_ROWS)):
            with torch.cuda.stream(copy_stream):
                device_chunk = chunk.pin_memory().to(device, non_blocking=True)
            torch.cuda.current_stream().wait_stream(copy_stream)
            device_chunk.record_stream(torch.cuda.current_stream())
            yield device_chunk

    def run_batch(batch: NDArray[Any], half: bool = half and device == "cuda") -> NDArray[np.float32]:
        with lock, torch.inference_mode(), torch.autocast(device, torch.float16, enabled=half):
            outputs = [network(chunk) for chunk in copy_to_device(torch.from_numpy(batch))]
            vectors = torch.cat(outputs).float().cpu().numpy()
        overflowed = half and not np.isfinite(vectors).all()
        return run_batch(batch, half=False) if overflowed else vectors

    return run_batch
