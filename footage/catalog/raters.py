"""Average the rows of a table that has one row per rater."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean

from footage.catalog.tables import Row, Table
from footage.errors import InputError

# These match column names as lowercase words.
_RATER_COLUMN = re.compile(
    r"(rater|annotator|worker|participant|respondent|judge|subject|user|viewer|reviewer|coder|observer"
    r"|evaluator|labell?er|prolific|email)( ?(p?id|name|number|address))?|response ?id"
)
_TIME_RANGE_COLUMN = re.compile(
    r".*\b(start|begin|end|stop|onset|offset|segment|shot|scene|frame|timecode)(time)?\b.*"
    r"|(t|time|timestamp|seconds?|secs?|from|to|in|out|clip|(time )?range)( (s|ms|secs?|seconds|id))?"
)
_DIMENSION_COLUMN = re.compile(
    r"(.* )?(date|day|week|month|year|period|platform|country|region|language|device|metric|measure|variable"
    r"|question|attribute|criterion|condition|version|label|class|category)"
)
_DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{2,4}")
_MIN_DISAGREEMENT_FRACTION = 0.1  # of videos; fewer differing rows are more likely errors than raters


def average_raters(
    table: Table,
    video_ids: Sequence[str],
    rows: Sequence[Row],
    values: list[float | None],
    column_index: int,
    describe_cell: Callable[[int], str],
) -> None:
    """Replace the differing `values` of each video with their mean, in place, if its rows are raters.

    They are raters if a rater column tells them apart, or if most videos have several rows and at least
    a tenth differ. Other differing values are left for the caller to report. `video_ids`, `rows` and
    `values` are parallel; `column_index` is the column of `values`.

    Raises:
        InputError: The rows differ in a time range, or, without a rater column, in a date or the like.
    """
    indices_by_video = defaultdict(list)
    for index, value in enumerate(values):
        if value is not None:
            indices_by_video[video_ids[index]].append(index)
    repeated = [indices for indices in indices_by_video.values() if len(indices) > 1]
    differing = [indices for indices in repeated if len({values[index] for index in indices}) > 1]

    def find_varying_columns(pattern: re.Pattern[str], *, ignore_dates: bool = False) -> dict[int, list[int]]:
        """Map each column that matches `pattern` to the row indices of a video within which it varies."""
        return {
            column: indices
            for column, name in enumerate(table.header)
            if column != column_index and pattern.fullmatch(_split_words(name))
            for indices in reversed(differing)
            if len({rows[index][1][column] for index in indices}) > 1
            and not (ignore_dates and any(_DATE.search(rows[index][1][column]) for index in indices))
        }

    rater_columns = find_varying_columns(_RATER_COLUMN)
    conflicts = find_varying_columns(_TIME_RANGE_COLUMN, ignore_dates=True)
    if not rater_columns:
        conflicts |= find_varying_columns(_DIMENSION_COLUMN)
    for column, indices in conflicts.items():
        examples = {rows[index][1][column]: rows[index] for index in indices}.items()
        details = [f"{row[1][column_index]!r} for {cell!r} in row {row[0]}" for cell, row in examples]
        raise InputError(
            f"{describe_cell(indices[0])}: {video_ids[indices[0]]} has a value for each "
            f"{table.header[column]!r}: {details[0]}, and {details[1]}. Keep one row per video."
        )
    video_count = len(indices_by_video)
    if not rater_columns and (
        2 * len(repeated) <= video_count or len(differing) < max(2, _MIN_DISAGREEMENT_FRACTION * video_count)
    ):
        return
    for indices in differing:
        raters = [tuple(rows[index][1][column] for column in rater_columns) or index for index in indices]
        ratings = {(rater, values[index] or 0.0) for rater, index in zip(raters, indices, strict=True)}
        if len(ratings) == len(set(raters)):  # otherwise one rater gave two values
            mean = fmean(value for _, value in ratings)
            for index in indices:
                values[index] = mean


def _split_words(name: str) -> str:
    return " ".join(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
