"""Transcribe with Whisper in faster-whisper. `python -m footage.speech.whisper MODEL` converts a model."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from footage.encoders.model_cache import get_model_directory
from footage.encoders.names import ModelSource, Precision
from footage.errors import InputError
from footage.io.processes import build_child_environment, build_module_command
from footage.progress import log_message
from footage.speech.passages import Passage, join_fragments

# The voice activity detector runs in onnxruntime, which sends telemetry unless this is set when it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# A window whose text is improbable or repetitive is decoded again at the next temperature.
_TEMPERATURES = (0.0, 0.3, 0.6)
# Measured on UTF-8 bytes. Whisper's default of 2.4 misclassifies Thai and Hindi as repetition loops.
_MAX_COMPRESSION_RATIO = 3.5


class Transcriber:
    """A Whisper model on the CPU. The `precision` attribute is its compute type: "int8" or "float32"."""

    def __init__(self, model: str, thread_count: int, precision: Precision = "auto") -> None:
        directory = str(prepare_whisper_model(model))
        from faster_whisper import WhisperModel

        self.precision = "float32" if precision == "float32" else "int8"
        self._model = WhisperModel(directory, "cpu", compute_type=self.precision, cpu_threads=thread_count)

    def __call__(self, samples: NDArray[np.float32], start: float) -> list[Passage]:
        """Transcribe the voiced ranges of `samples`, mono at 16 kHz, which begin at `start` seconds."""
        segments, _ = self._model.transcribe(
            samples,
            language="en",  # only skips a detection pass: `multilingual` detects each window's language
            multilingual=self._model.model.is_multilingual,
            beam_size=1,
            best_of=1,
            temperature=_TEMPERATURES,
            compression_ratio_threshold=_MAX_COMPRESSION_RATIO,
            condition_on_previous_text=False,
            vad_filter=True,
            word_timestamps=True,  # a segment's own times can lie in a silence that was removed
        )
        return join_fragments(
            Passage(start + float(word.start), start + float(word.end), word.word)
            for segment in segments
            for word in segment.words
        )


def prepare_whisper_model(model: str) -> Path:
    """Return the directory of the CTranslate2 copy of `model`, converting it on first use.

    `model` is a hub repository or a directory, in the layout of `transformers`. Raises `InputError` if it
    cannot be loaded, or if the `speech` extra is not installed.
    """
    if not find_spec("faster_whisper"):
        raise InputError("Transcribing needs an extra. Run: pip install 'reelray[speech]'")
    directory = _get_directory(model)
    if not directory.exists():
        log_message(f"Preparing {model}. This happens once on a machine.")
        command = build_module_command("footage.speech.whisper", model)
        process = subprocess.run(command, env=build_child_environment(), capture_output=True, text=True)
        if process.returncode:
            cause = process.stderr.strip().rpartition("\n")[2]
            raise InputError(
                f"Cannot load the speech model {model!r}: {cause} Check its name and the network."
            )
    return directory


def _get_directory(model: str) -> Path:
    return get_model_directory(ModelSource(model)) / "whisper"


def _convert_model(model: str) -> None:
    from ctranslate2.converters import TransformersConverter

    directory = _get_directory(model)
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_name("lock")):
        if not directory.exists():
            staging_directory = directory.with_name("unfinished")
            copied_files = ["tokenizer.json", "preprocessor_config.json"]
            TransformersConverter(model, copy_files=copied_files).convert(str(staging_directory), force=True)
            shutil.move(staging_directory, directory)


if __name__ == "__main__":
    _convert_model(sys.argv[1])
