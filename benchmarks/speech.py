"""Compare word error rate and speed with Whisper in `transformers`, on synthetic speech with pauses."""

import tempfile
import time
from functools import partial
from pathlib import Path

import jiwer
import numpy as np

import reelray
from benchmarks.harness import REELRAY, create_parser, measure_process, publish_table
from footage.io.storage import Location
from footage.speech.blocks import SAMPLE_RATE
from footage.speech.sources import DEFAULT_SPEECH_MODEL
from footage.speech.text import normalize_phrase
from footage.video.audio import read_audio
from tests.support.voices import synthesize_speech, write_video_with_audio

LINES = """The ferry leaves the harbour shortly after dawn.
Nobody had told the baker that the wedding was cancelled.
If the river keeps rising, we will move the horses to the upper field.
She tightened the last bolt and stepped back from the engine.
Our neighbours grow tomatoes on the roof of their garage.
The committee will vote on the new budget next week.
He found the missing letter behind a painting in the hall.
Fold the egg whites gently into the chocolate mixture.
A thick fog delayed every flight until the afternoon.
The orchestra rehearsed the second movement without a conductor.
Please keep your ticket until you have left the station.
Wolves returned to the valley after an absence of many years.""".splitlines()
INTERVAL_SECONDS = 10  # between the starts of two lines


def transcribe_with_reelray(directory: Path, video: Path) -> tuple[str, float]:
    """Return the transcript and the elapsed seconds. Frames are extracted first, so only audio is timed."""
    workspace = directory / f"ws-{video.stem}"
    reelray.extract(video, workspace=workspace, backbone="colour", segments=1)
    usage = measure_process([*REELRAY, "extract", video, "-w", workspace, "--speech"])
    return " ".join(reelray.load_features(workspace, "speech")["text"].to_pylist()), usage.seconds


def transcribe_with_transformers(video: Path) -> tuple[str, float]:
    """Use Whisper's greedy long-form decoding in float32. The import is not timed."""
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    start_time = time.perf_counter()
    processor = WhisperProcessor.from_pretrained(DEFAULT_SPEECH_MODEL)
    model = WhisperForConditionalGeneration.from_pretrained(DEFAULT_SPEECH_MODEL)
    samples = np.concatenate(list(read_audio(Location.from_path(video), SAMPLE_RATE, "mono")), axis=1)[0]
    options = {"truncation": False, "padding": "longest", "return_attention_mask": True}
    inputs = processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt", **options)
    tokens = model.generate(**inputs, return_timestamps=True, num_beams=1)
    return processor.batch_decode(tokens, skip_special_tokens=True)[0], time.perf_counter() - start_time


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--music", type=Path, help="a video with audio but no dialogue")
    arguments = parser.parse_args()
    lines, rows = LINES[:4] if arguments.quick else LINES * 3, []
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        warm_up_video = write_video_with_audio(directory / "first.mp4", synthesize_speech({0: LINES[0]}))
        reelray.extract(warm_up_video, workspace=directory / "warm", backbone="colour", speech=True)
        samples = synthesize_speech({INTERVAL_SECONDS * index + 1: line for index, line in enumerate(lines)})
        video = write_video_with_audio(directory / "talk.mp4", samples)
        programs = {
            "`transformers`": transcribe_with_transformers,
            "**reelray**": partial(transcribe_with_reelray, directory),
        }
        for name, transcribe in programs.items():
            text, seconds = transcribe(video)
            error_rate = jiwer.wer(normalize_phrase(" ".join(lines)), normalize_phrase(text))
            rows.append([name, f"{error_rate:.1%}", f"{seconds:.1f}", "", ""])
            if arguments.music:
                text, seconds = transcribe(arguments.music)
                rows[-1][3:] = len(normalize_phrase(text).split()), f"{seconds:.1f}"
    time_column = f"Seconds for {len(lines) * INTERVAL_SECONDS} of talk"
    header = "Program", "Word error", time_column, "Words over music", "Seconds for that"
    publish_table("speech", header, rows, quick=arguments.quick)


if __name__ == "__main__":
    main()
