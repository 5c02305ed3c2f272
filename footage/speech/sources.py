"""The source of a transcript feature set: subtitles or a speech model, named in the spec's `backbone`."""

from dataclasses import dataclass

from footage.digest import compute_digest
from footage.features.spec import FeatureSpec

SUBTITLES = "subtitles"
SPEECH = "speech"
DEFAULT_SPEECH_MODEL = "openai/whisper-base"
PASSAGE_ENCODER = "hf-hub:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2#sentences"


@dataclass(frozen=True)
class TranscriptSource:
    speech_model: str = ""  # empty for subtitles

    @classmethod
    def from_spec(cls, spec: FeatureSpec) -> TranscriptSource:
        return cls(str(spec.backbone).partition(":")[2])

    @property
    def set_name(self) -> str:
        return SPEECH if self.speech_model else SUBTITLES

    @property
    def spec(self) -> FeatureSpec:
        """The spec of a feature set whose rows are passages: a time range, a text and its embedding."""
        name = f"{SPEECH}:{self.speech_model}" if self.speech_model else SUBTITLES
        return FeatureSpec(name, compute_digest(name, PASSAGE_ENCODER), pooling="unit-mean", role="words")
