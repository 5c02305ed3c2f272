"""Synthetic speech from a Piper voice, and videos that have an audio track."""

import os
from functools import cache

import av
import numpy as np
from huggingface_hub import hf_hub_download

from tests.support.videos import make_numbered_frame

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before Piper imports onnxruntime

SAMPLE_RATE = 22_050


@cache
def _load_voice():
    from piper_tts import PiperVoice

    model = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    paths = [hf_hub_download("rhasspy/piper-voices", name) for name in (model, f"{model}.json")]
    return PiperVoice.load(*paths)


def synthesize_speech(lines, seconds=None):
    """Return `seconds` of mono samples. `lines` maps start times in seconds to texts."""
    from piper_tts import SynthesisConfig

    config = SynthesisConfig(noise_scale=0, noise_w_scale=0)  # deterministic
    utterances = {
        start: np.concatenate([chunk.audio_float_array for chunk in _load_voice().synthesize(text, config)])
        for start, text in lines.items()
    }
    samples = np.zeros(round((seconds or max(lines) + 8) * SAMPLE_RATE), np.float32)
    for start, utterance in utterances.items():
        samples[round(start * SAMPLE_RATE) :][: len(utterance)] += utterance
    return samples


def write_video_with_audio(path, samples):
    """Write a video with the audio `samples`, and one numbered frame per second."""
    with av.open(str(path), "w") as container:
        video_stream = container.add_stream("libx264", rate=1, width=96, height=64)
        audio_stream = container.add_stream("aac", rate=SAMPLE_RATE, layout="mono")
        for second in range(-(-len(samples) // SAMPLE_RATE)):
            container.mux(
                video_stream.encode(av.VideoFrame.from_ndarray(make_numbered_frame(second), "rgb24"))
            )
            chunk = samples[None, second * SAMPLE_RATE : (second + 1) * SAMPLE_RATE]
            frame = av.AudioFrame.from_ndarray(chunk, "fltp", "mono")
            frame.sample_rate, frame.pts = SAMPLE_RATE, second * SAMPLE_RATE
            container.mux(audio_stream.encode(frame))
        container.mux([*video_stream.encode(), *audio_stream.encode()])
    return path
