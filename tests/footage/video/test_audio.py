"""A voice on any channel or track is audible in the mix, and alternative tracks are not."""

import numpy as np
import pytest
from av.stream import Disposition

from footage.errors import VideoError
from footage.io.storage import Location
from footage.video.audio import read_audio
from footage.video.cutting import cut_clip
from tests.support.recordings import SAMPLE_RATE, decode_audio, make_tone, measure_amplitude, write_recording

VOICE_HZ, OTHER_HZ = 440, 1000
VOICE, OTHER = make_tone(VOICE_HZ, 3), make_tone(OTHER_HZ, 3)
SILENCE = 0 * VOICE
PCM = {"codec": "pcm_s16le"}


def read_mixes(path, tracks):
    """Write `tracks`, and return the mono mix for speech and the left channel of an exported clip."""
    location = Location.from_path(write_recording(path, range(15), tracks))
    path.with_name("clip.mp4").write_bytes(cut_clip(location, 0.4, 2.4))
    mono = np.concatenate(list(read_audio(location, SAMPLE_RATE, "mono")), axis=1)[0]
    return mono, decode_audio(path.with_name("clip.mp4"))[0]


VOICE_LAYOUTS = {
    "mono.mp4": [{"samples": VOICE}],
    "antiphase.mp4": [{"samples": np.vstack([VOICE, -VOICE])}],
    "antiphase-tracks.mov": [{"samples": VOICE} | PCM, {"samples": -VOICE} | PCM],
    "microphone-second.mp4": [{"samples": np.vstack([OTHER, OTHER])}, {"samples": VOICE}],
    "microphone-titled.mkv": [{"samples": OTHER}, {"samples": VOICE, "title": "Mic/Aux", "language": "eng"}],
    "camera.mov": [{"samples": samples} | PCM for samples in (SILENCE, VOICE, SILENCE, SILENCE)],
    "unlabeled-channels.mkv": [
        {"samples": np.vstack([SILENCE] * 3 + [VOICE] + [SILENCE] * 2), "layout": "5.1"} | PCM
    ],
    "unlabeled-antiphase.mkv": [
        {"samples": np.vstack([VOICE, -VOICE, SILENCE, SILENCE]), "layout": "quad"} | PCM
    ],
    "first-track-ends-early.mkv": [{"samples": OTHER[:, :4800]}, {"samples": VOICE}],
}


@pytest.mark.parametrize("name", VOICE_LAYOUTS)
def test_the_voice_reaches_speech_and_clips(tmp_path, name):
    for samples in read_mixes(tmp_path / name, VOICE_LAYOUTS[name]):
        assert measure_amplitude(samples, VOICE_HZ) > 0.25


def test_a_pcm_channel_that_is_labeled_lfe_is_audible(tmp_path):
    track = {"samples": np.vstack([SILENCE] * 3 + [VOICE] + [SILENCE] * 2), "layout": "5.1"} | PCM
    for samples in read_mixes(tmp_path / "a.mov", [track]):
        assert measure_amplitude(samples, VOICE_HZ) > 0.05


@pytest.mark.parametrize(
    "alternative",
    [
        {"language": "fra"},
        {"language": "eng", "disposition": Disposition.comment.value},
        {"language": "eng", "disposition": Disposition.visual_impaired.value},
        {"title": "Director's Commentary"},
        {"language": "eng", "codec": "ac3", "layout": "5.1", "samples": np.vstack([OTHER] * 6)},
    ],
)
def test_alternative_tracks_are_not_mixed_in(tmp_path, alternative):
    main = {"samples": VOICE, "language": "eng", "disposition": Disposition.default.value}
    for samples in read_mixes(tmp_path / "a.mkv", [{"samples": OTHER} | alternative, main]):
        assert measure_amplitude(samples, VOICE_HZ) > 0.25
        assert measure_amplitude(samples, OTHER_HZ) < 0.01


@pytest.mark.parametrize(
    "tracks",
    [
        [{"samples": np.vstack([VOICE * 3.3] * 6), "layout": "5.1", "codec": "ac3"}],
        [{"samples": VOICE * 3}] * 3,
    ],
    ids=["5.1", "three tracks"],
)
def test_a_loud_mix_is_attenuated_without_clipping(tmp_path, tracks):
    for samples in read_mixes(tmp_path / "a.mkv", tracks):
        assert 0.7 < np.abs(samples).max() <= 1
        assert measure_amplitude(samples, 3 * VOICE_HZ) < 0.005


def test_mono_audio_passes_through_unchanged(tmp_path):
    mono, _ = read_mixes(tmp_path / "a.mov", [{"samples": VOICE} | PCM])
    np.testing.assert_allclose(mono, VOICE[0], atol=1e-4)


def test_only_a_file_without_audio_yields_nothing(tmp_path):
    assert not list(
        read_audio(Location.from_path(write_recording(tmp_path / "a.mp4", range(2))), SAMPLE_RATE, "mono")
    )
    with pytest.raises(VideoError, match="missing"):
        list(read_audio(Location.from_path(tmp_path / "absent.mp4"), SAMPLE_RATE, "mono"))
