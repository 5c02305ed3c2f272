"""The page that compares new videos, such as cuts of one film."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes

from footage.features.store import FeatureSet
from reelray.reporting.charts import BLUE, render_chart
from reelray.reporting.predictions import VideoSummary, compare_top_videos, summarize_predictions
from reelray.reporting.render import render_template
from reelray.reporting.thumbnails import FrameKey, get_thumbnails
from reelray.results import format_timestamp

MAX_VIDEOS = 40
_MAX_LINES = 7  # the length of the color cycle
_THUMBNAILS_PER_VIDEO = 6


def make_thumbnail_strips(features: FeatureSet) -> dict[FrameKey, str]:
    """Return evenly spaced thumbnails of each of the first `MAX_VIDEOS` videos in `features`."""
    frames = []
    for video in features.ids[:MAX_VIDEOS]:
        seconds = features.read_frames([video]).seconds
        indices = np.unique(np.linspace(0, len(seconds) - 1, _THUMBNAILS_PER_VIDEO).round().astype(int))
        frames += [(video, timestamp) for timestamp in seconds[indices].tolist()]
    return get_thumbnails(None, features, frames)


def render_comparison_page(
    title: str,
    table: pd.DataFrame,
    targets: Sequence[str],
    timeline: pd.DataFrame | None,
    thumbnails: Mapping[FrameKey, str],
) -> Markup:
    videos = summarize_predictions(table.head(MAX_VIDEOS), targets)
    charts = []
    for target in targets:
        if estimated := [video for video in videos if target in video.estimates]:
            size = 4.8, 0.9 + 0.3 * len(estimated)
            draw = partial(_draw_intervals, estimated, target)
            charts.append(render_chart(draw, f"{target} of each video", size=size))
    if timeline is not None:
        lines = timeline[timeline["video"].isin([video.video for video in videos[:_MAX_LINES]])]
        for column in timeline.columns[2:]:
            draw = partial(_draw_timelines, lines, column)
            charts.append(render_chart(draw, f"{column} over time", size=(9.6, 2.6)))
    return render_template(
        "reporting/templates/comparison.html",
        title=title,
        verdicts=compare_top_videos(table, targets),
        charts=charts,
        has_timelines=timeline is not None,
        videos=videos,
        omitted_count=len(table) - len(videos),
        thumbnails=thumbnails,
    )


def _draw_intervals(videos: list[VideoSummary], target: str, axes: Axes) -> None:
    videos = sorted(videos, key=lambda video: video.estimates[target].value)
    for index, video in enumerate(videos):
        estimate = video.estimates[target]
        if estimate.low is not None:
            axes.plot(np.array([estimate.low, estimate.high]), [index, index], color="#9dbde0", linewidth=5)
        axes.plot(estimate.value, index, "o", color=BLUE)
    axes.set_yticks(range(len(videos)), [video.video[-32:] for video in videos])
    axes.set(xlabel=f"{target}, with its 90% interval", ylim=(-0.6, len(videos) - 0.4))


def _draw_timelines(timeline: pd.DataFrame, column: str, axes: Axes) -> None:
    groups = list(timeline.dropna(subset=column).groupby("video", sort=False))
    lines = [axes.plot(rows["seconds"], rows[column], marker="." * (len(rows) < 60))[0] for _, rows in groups]
    axes.legend(lines, [str(video)[-32:] for video, _ in groups], loc="upper left", bbox_to_anchor=(1.02, 1))
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.xaxis.set_major_formatter(lambda seconds, _: format_timestamp(max(seconds, 0)))
    axes.set(xlabel="Time", ylabel=column.removesuffix("_indicative"))
