"""Whisper's thresholds trigger a retry, and never discard speech."""

from types import SimpleNamespace

import pytest
from scipy.signal import resample_poly

from footage.speech.blocks import SAMPLE_RATE
from footage.speech.whisper import Transcriber
from tests.support import voices

HINDI = (
    "आज सुबह हम लोग बाज़ार गए और वहाँ से हम लोग घर के लिए सब्ज़ी लेकर आए। उसके बाद हम लोग खाना बनाकर "
    "बच्चों के साथ बैठे और बच्चों के साथ बहुत देर तक बातें करते रहे। शाम को हम लोग फिर बाज़ार गए और मिठाई लेकर आए।"
)
ENGLISH = "The train leaves the station at midnight."


class ScriptedModel:
    """The real model, except that `generate` returns the given token sequences in turn."""

    def __init__(self, model, sequences, score):
        self._model, self.sequences, self._score = model, sequences, score

    def __getattr__(self, name):
        return getattr(self._model, name)

    def generate(self, *args, **kwargs):
        tokens = self.sequences.pop(0) if self.sequences else []
        return [SimpleNamespace(sequences_ids=[tokens], scores=[self._score], no_speech_prob=0.01)]


@pytest.fixture(scope="module")
def transcriber():
    return Transcriber("openai/whisper-tiny", thread_count=1)


@pytest.mark.parametrize(
    ("outputs", "log_probability", "expected"),
    [
        ([HINDI, "a retry"], -0.3, HINDI),
        ([ENGLISH] * 3, -1.5, ENGLISH),
        (["The train leaves " * 40, ENGLISH], -0.3, ENGLISH),
    ],
    ids=["compressible-script", "improbable", "repetition-loop"],
)
def test_a_window_is_never_discarded(transcriber, monkeypatch, outputs, log_probability, expected):
    from faster_whisper.transcribe import get_compression_ratio

    assert get_compression_ratio(HINDI) > 2.4  # Whisper's default threshold
    model = transcriber._model
    end_token = model.hf_tokenizer.token_to_id("<|notimestamps|>") + 101  # at 2 s
    sequences = [
        [*model.hf_tokenizer.encode(f" {text}", add_special_tokens=False).ids, end_token] for text in outputs
    ]
    monkeypatch.setattr(model, "model", ScriptedModel(model.model, sequences, log_probability))
    samples = resample_poly(
        voices.synthesize_speech({0: ENGLISH}, seconds=3), SAMPLE_RATE, voices.SAMPLE_RATE
    )
    assert " ".join(passage.text for passage in transcriber(samples, 0)) == expected
