"""The versions of Python and of the libraries that affect results."""

import platform
from importlib.metadata import PackageNotFoundError, version

_PACKAGES = ("reelray", "ray", "torch", "openvino", "av", "timm", "open-clip-torch", "scikit-learn", "optuna")
NOT_INSTALLED = "not installed"


def get_library_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: _get_version(name) for name in _PACKAGES}


def _get_version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return NOT_INSTALLED
