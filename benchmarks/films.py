"""Film libraries with ground-truth moments, built by concatenating captioned clips."""

from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
import pandas as pd

FILM_COUNT = 4
CLIPS_PER_FILM = 60
_SIZE = {"width": 320, "height": 240}


@dataclass(frozen=True)
class Library:
    directory: Path
    moments: pd.DataFrame  # columns: film, start, end, source, and query (one of the clip's captions)


def create_library(catalog: Path, index: int, cache_directory: Path) -> Library:
    """Build and cache a library. Libraries with a different `index` have no clip in common."""
    directory, moments_file = cache_directory / f"films-{index}", cache_directory / f"moments-{index}.parquet"
    if not moments_file.exists():
        table, clip_count = pd.read_csv(catalog).sample(frac=1, random_state=0), FILM_COUNT * CLIPS_PER_FILM
        table = table[index * clip_count :][:clip_count].reset_index(drop=True)
        directory.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(index)
        table["query"] = [rng.choice(text.rstrip(".").split(". ")) for text in table["text"]]
        table["film"] = [f"film{row // CLIPS_PER_FILM}.mp4" for row in table.index]
        for film, rows in table.groupby("film"):
            clips = [catalog.parent / video for video in rows["video"]]
            ends = _concatenate_clips(clips, directory / str(film))
            table.loc[rows.index, ["start", "end"]] = np.column_stack([[0, *ends[:-1]], ends])
        table.to_parquet(moments_file)
    return Library(directory, pd.read_parquet(moments_file))


def _concatenate_clips(clips: list[Path], film: Path) -> list[int]:
    """Write `clips` to `film` at their rate of one frame a second, and return each one's end in seconds."""
    ends, frame_count = [], 0
    with av.open(str(film), "w") as output:
        stream = output.add_stream("libx264", rate=1, options={"preset": "veryfast", "crf": "20"}, **_SIZE)
        for clip in clips:
            with av.open(str(clip)) as source:
                for frame in source.decode(video=0):
                    pixels = frame.to_ndarray(format="rgb24", **_SIZE)
                    output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
                    frame_count += 1
            ends.append(frame_count)
        output.mux(stream.encode())
    return ends
