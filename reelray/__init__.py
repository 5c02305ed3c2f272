"""Video features, text search, and genre, rating and memorability prediction on Ray.

Functions are imported on first use, so that `import reelray` is instant. `__init__.pyi` gives their types.
"""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import lazy_loader

# NumPy and SciPy each bring an OpenBLAS, whose idle threads spin and so starve the other's. This makes them
# sleep at once, which fits classifiers up to three times as fast. Each reads it when it is first imported.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

_PACKAGES = ("cluster", "footage", "linear", "semnet", "tuning")  # installed beside this one

_load_attribute, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "api": ["InputError", "ReelrayError"],
        "commands.dashboard": ["dashboard"],
        "commands.demo": ["demo"],
        "commands.doctor": ["doctor"],
        "commands.embed": ["embed_texts", "embed_videos"],
        "commands.evaluate": ["evaluate"],
        "commands.extract": ["extract"],
        "commands.frames": ["load_features", "sample_frames"],
        "commands.import_features": ["import_features"],
        "commands.predict": ["predict"],
        "commands.report": ["report"],
        "commands.run": ["run"],
        "commands.search": ["search"],
        "commands.status": ["status"],
        "commands.tag": ["tag"],
        "commands.train": ["sweep", "train"],
        "commands.tune": ["tune"],
        "service.command": ["serve"],
    },
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        check_packages()
    return _load_attribute(name)


def check_packages() -> None:
    """Raise ImportError if a user's module, such as `linear.py`, shadows one of reelray's packages."""
    for name in _PACKAGES:
        spec = find_spec(name)
        origin = Path(spec.origin) if spec and spec.origin else None
        if origin and origin.parent.parent != Path(__file__).parent.parent:
            raise ImportError(f"{origin} hides the package {name!r}, which reelray needs. Rename or move it.")
