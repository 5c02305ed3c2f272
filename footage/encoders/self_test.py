"""Run a tiny network through the code path of real backbones, to check inference on this machine."""

from dataclasses import replace
from importlib.metadata import version

import numpy as np

from footage.digest import compute_digest
from footage.encoders.backbones import find_backbone
from footage.encoders.names import PROBE_BACKBONE, join_revision
from footage.errors import ReelrayError
from footage.progress import log_message

_MIN_COSINE = 0.99


def check_inference(device: str) -> str:
    """Convert, calibrate and run the probe network on `device`, and return the precision that ran.

    The conversion is cached until a library changes. Raises ReelrayError if a step fails, or if the
    features differ from those in float32.
    """
    revision = compute_digest([version(name) for name in ("openvino", "timm", "torch", "torchvision")])
    backbone = find_backbone(join_revision(PROBE_BACKBONE, revision))
    batch = backbone.prepare_frames([np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)])
    engine, reference = (
        replace(backbone, precision=precision).start_network(device, 1, log_message)
        for precision in ("auto", "float32")
    )
    actual, expected = engine.run(batch)[0], reference.run(batch)[0]
    if not (cosine := actual @ expected / np.linalg.norm(actual) / np.linalg.norm(expected)) >= _MIN_COSINE:
        raise ReelrayError(
            f"In {engine.precision}, a test network agrees with float32 at a cosine of only {cosine:.2f}. "
            "Extract with --precision float32."
        )
    return engine.precision
