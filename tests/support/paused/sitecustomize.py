"""Loaded by every Python process that a test with the `pause` fixture starts. See tests/support/pause.py."""

import json
import os
import time
from itertools import count
from pathlib import Path

import wrapt

DIRECTORY = Path(os.environ["PAUSE_DIRECTORY"])


def wait_at_breakpoint(name, position, on_progress=lambda: None):
    while position >= json.loads((DIRECTORY / "breakpoints.json").read_text()).get(name, float("inf")):
        (DIRECTORY / f"{os.getpid()}.waiting").touch()
        on_progress()
        time.sleep(0.02)


@wrapt.when_imported("footage.video.frames")
def patch_frame_decoding(module):
    original = module.read_samples

    def read_samples(location, request):
        for sample in original(location, request):
            if sample:
                wait_at_breakpoint(location.name, sample.seconds, request.on_progress)
            yield sample

    module.read_samples = read_samples


@wrapt.when_imported("footage.speech.blocks")
def patch_audio_decoding(module):
    original = module.read_audio_blocks

    def read_blocks(location, on_progress):
        wait_at_breakpoint(f"audio:{location.name}", 0, on_progress)
        return original(location, on_progress)

    module.read_audio_blocks = read_blocks


@wrapt.when_imported("semnet.training")
def patch_checkpointing(module):
    original = module.Trainer.serialize_checkpoint
    checkpoint_counter = count()

    def serialize_checkpoint(trainer):
        wait_at_breakpoint("checkpoint", next(checkpoint_counter))
        return original(trainer)

    module.Trainer.serialize_checkpoint = serialize_checkpoint
