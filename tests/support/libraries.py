"""Small libraries of black and white clips, for tests of the workspace rather than of features."""

import numpy as np
import pandas as pd

from tests.support.videos import write_video


def write_shaded_clip(path, level, frame_count=2):
    """Write a clip in which `level` of 256 pixel columns are white and the rest are black."""
    path.parent.mkdir(parents=True, exist_ok=True)
    frame = np.zeros((16, 256, 3), np.uint8)
    frame[:, :level] = 255
    return write_video(path, [frame] * frame_count, options={"qp": "0"})


def write_library(directory, video_count=20, *, flipped=False):
    """Write clips and a catalog whose `tone` is dark or light. `flipped` inverts the clips' brightness."""
    levels = [(20, 170)[row % 2] + 2 * (row // 2) for row in range(video_count)]
    for row, level in enumerate(levels):
        write_shaded_clip(directory / f"{row:02d}.mp4", 256 - level if flipped else level)
    table = pd.DataFrame({"video": [f"{row:02d}.mp4" for row in range(video_count)], "level": levels})
    table["tone"] = np.where(table["level"] < 128, "dark", "light")
    table["half"] = np.where(table.index < video_count // 2, "first", "second")
    return write_catalog_csv(table, directory / "catalog.csv")


def write_catalog_csv(table, file):
    table.to_csv(file, index=False)
    return file


def write_vectors(file, ids, values):
    np.savez(file, video=np.array(ids, str), vector=np.array(values, float).reshape(len(ids), -1))
    return file
