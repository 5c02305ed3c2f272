"""`reelray doctor`."""

import os
import shutil
import tempfile
from collections.abc import Callable

from cluster.health import describe_cluster
from footage.encoders.devices import (
    count_usable_cores,
    find_cuda_error,
    has_gpu_driver,
    require_cuda,
    select_local_device,
)
from footage.encoders.model_cache import get_cache_root, list_cached_models
from footage.encoders.names import PROBE_BACKBONE, split_revision
from footage.encoders.self_test import check_inference
from footage.errors import DamagedFileError, InputError, ReelrayError
from footage.io.storage import PathLike
from footage.video.self_test import check_decoding
from reelray.api import expose_command
from reelray.commands.repair import repair_workspace
from reelray.results import Check, Diagnosis
from reelray.settings.inspection import DoctorSettings
from reelray.summary import read_status
from reelray.versions import NOT_INSTALLED, get_library_versions
from reelray.workspace.layout import Workspace
from reelray.workspace.models import load_current_models
from reelray.workspace.opening import open_workspace
from reelray.workspace.split import read_split_rows

_MIN_FREE_GB = 2  # for Ray's logs and the objects that it spills


@expose_command
def doctor(*, workspace: PathLike | None = None, settings: DoctorSettings) -> Diagnosis:
    if settings.repair and workspace is None:
        raise InputError("--repair needs a workspace. Give one with -w.")

    def run_check(subject: str, get_detail: Callable[[], str]) -> Check:
        try:
            return Check(subject, True, get_detail())
        except ReelrayError as error:
            if isinstance(error, DamagedFileError):
                error.workspace = str(workspace)
            return Check(subject, False, str(error))

    checks = [
        run_check("Versions", _check_versions),
        run_check("Device", lambda: _check_device(settings.device)),
        run_check("Decoding", _check_decoder),
        run_check("Models", _describe_model_cache),
        run_check("Temporary folder", _check_temporary_directory),
    ]
    if workspace is not None:
        if settings.repair:
            records = repair_workspace(Workspace(workspace), settings)
            checks += [Check(r.subject, not r.remedy, f"{r.action} {r.remedy}".strip()) for r in records]
        checks.append(run_check("Workspace", lambda: _check_workspace(workspace)))
    address = settings.cluster or os.environ.get("RAY_ADDRESS", "")
    if address not in ("", "local"):
        checks.append(run_check("Cluster", lambda: describe_cluster(address)))
    return Diagnosis(checks=checks)


def _check_versions() -> str:
    versions = get_library_versions()
    if missing := [name for name, version in versions.items() if version == NOT_INSTALLED]:
        raise ReelrayError(f"{missing[0]} is not installed. Run: pip install {' '.join(missing)}")
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def _check_device(requested: str) -> str:
    if requested == "auto" and has_gpu_driver() and find_cuda_error():
        require_cuda()
    device = select_local_device(requested)
    runtime = "OpenVINO" if device == "cpu" else "torch"
    result = f"a test network ran in {runtime}, in {check_inference(device)}."
    if device == "cpu":
        return f"{count_usable_cores()} CPU cores; {result}"
    if device == "mps":
        return f"Apple's GPU for networks, and the CPU for training; {result}"
    import torch

    return f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}; {result}"


def _check_decoder() -> str:
    check_decoding()
    return "A test clip was encoded and read back."


def _describe_model_cache() -> str:
    sources = (split_revision(metadata.source)[0] for metadata in list_cached_models())
    names = ", ".join(name for name in sources if name != PROBE_BACKBONE)
    return f"In {get_cache_root()}: {names or 'none. Each is downloaded when it is first used.'}"


def _check_temporary_directory() -> str:
    directory = os.environ.get("RAY_TMPDIR", tempfile.gettempdir())
    free_gb = shutil.disk_usage(directory).free / 1e9 if os.path.isdir(directory) else 0
    if free_gb < _MIN_FREE_GB:
        raise ReelrayError(f"{directory} has {free_gb:.1f} GB free. Free space, or change RAY_TMPDIR.")
    return f"{directory} has {free_gb:,.0f} GB free."


def _check_workspace(root: PathLike) -> str:
    """Verify every shard footer and model file under `root`. Only --repair reads the vectors."""
    workspace = open_workspace(root)
    sets = read_status(workspace).features
    models = load_current_models(workspace)
    for model in models:
        if damage := model.find_damaged_files():
            raise damage[0]
    read_split_rows(workspace)
    for file in (workspace.catalog, workspace.sweep_settings):
        if file.exists():
            file.read_json()
    return f"{workspace.root} has {len(sets)} feature sets and {len(models)} models."
