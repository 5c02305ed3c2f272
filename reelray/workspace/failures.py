"""The log of failed videos, which keeps them from being retried on every run."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import pyarrow as pa

from footage.catalog.tables import encode_csv
from footage.errors import DamagedFileError
from footage.features.store import FeatureSet
from footage.io.storage import Location
from footage.speech.sources import SUBTITLES

NO_VIDEO_TRACK = "no picture"  # the prefix of the cause for a file without a video track


class FailureRecord(NamedTuple):
    cause: str
    attempt_digest: str  # covers the file, the settings and the decoder; a change triggers a retry


def read_failures(log: Location) -> dict[str, FailureRecord]:
    try:
        return {video: FailureRecord(*failure) for video, failure in sorted(log.read_json().items())}
    except FileNotFoundError, DamagedFileError:  # the next extraction rebuilds the log
        return {}


def exclude_audio_files(
    failures: Mapping[str, FailureRecord], sets: Iterable[FeatureSet]
) -> dict[str, FailureRecord]:
    """Return `failures` without the audio-only files that one of `sets` makes searchable by transcript."""
    audio_files = {video for video, failure in failures.items() if failure.cause.startswith(NO_VIDEO_TRACK)}
    feature_sets = [features for features in sets if audio_files and features.spec.role == "words"]
    searchable = [s.without_empty_videos() if s.spec.backbone == SUBTITLES else s for s in feature_sets]
    excluded = audio_files & {video for features in searchable for video in features.entries}
    return {video: failure for video, failure in failures.items() if video not in excluded}


def write_failure_csv(failures: Mapping[str, FailureRecord], file: Location) -> None:
    """Write `failures` as a CSV file with the columns `video` and `cause`."""
    videos = sorted(failures)
    file.write_bytes(encode_csv(pa.table({"video": videos, "cause": [failures[v].cause for v in videos]})))
