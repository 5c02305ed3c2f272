"""Detect the devices and CPU cores that this process can use."""

import ctypes
import math
import os
import socket
import sys
import warnings
from functools import cache
from pathlib import Path

from footage.errors import InputError
from footage.progress import log_message

CPU_QUOTA_FILE = Path("/sys/fs/cgroup/cpu.max")
_TORCH_FIX = (
    "Install a torch that suits the GPU and its driver (pytorch.org/get-started), or use --device cpu."
)


def count_usable_cores() -> int:
    """Return the number of cores that this process may use, within its affinity and its container's quota."""
    core_count = os.process_cpu_count() or 1
    try:
        quota, period = map(int, CPU_QUOTA_FILE.read_text().split())
    except OSError, ValueError:  # no cgroup v2, or a quota of "max"
        return core_count
    return min(core_count, math.ceil(quota / period))


def select_local_device(requested: str) -> str:
    """Resolve `requested` to cpu, cuda or mps. torch is imported only if it may find an accelerator."""
    if requested == "cuda":
        require_cuda()
    elif requested == "mps" and not has_mps():
        raise InputError("torch finds no Apple GPU on this machine. Use --device cpu.")
    if requested != "auto":
        return requested
    if has_mps():
        return "mps"
    return select_gpu_or_cpu() if has_gpu_driver() else "cpu"


@cache
def select_gpu_or_cpu() -> str:
    """Return "cuda" on a machine with a GPU driver, or log once why it is unusable and return "cpu"."""
    if cause := find_cuda_error():
        log_message(f"Using the CPUs, as torch cannot use this machine's GPU: {cause}. {_TORCH_FIX}")
        return "cpu"
    return "cuda"


def require_cuda() -> None:
    if cause := find_cuda_error():
        raise InputError(f"torch cannot use a GPU on {socket.gethostname()}: {cause}. {_TORCH_FIX}")


@cache
def find_cuda_error() -> str | None:
    """Return why CUDA is unusable, or None. `is_available` would accept a GPU without matching kernels."""
    import torch

    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA"
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device="cuda").add_(1).item()
    except RuntimeError as error:
        return str(error).strip().splitlines()[0].partition(". ")[0].rstrip(".")
    return None


@cache
def has_gpu_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return os.path.exists("/dev/kfd")  # AMD's ROCm driver, whose device torch also names cuda
    return True


def has_mps() -> bool:
    if sys.platform != "darwin":
        return False
    import torch

    return torch.backends.mps.is_available()
