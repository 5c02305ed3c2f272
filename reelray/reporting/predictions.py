"""The prediction table: its column names, and its rows as estimates, likely classes and comparisons."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import pandas as pd

from reelray.verdicts import describe_comparison, format_number

_MAX_DISPLAYED_CLASSES = 3
_MAX_COMPARED_PAIRS = 5


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None  # of a 90% interval
    high: float | None

    def __str__(self) -> str:
        interval = "" if self.low is None else f" ({format_number(self.low)} to {format_number(self.high)})"
        return format_number(self.value) + interval


@dataclass(frozen=True)
class LikelyClasses:
    predicted: str
    probabilities: dict[str, float]  # of the likeliest classes, in descending order

    def __str__(self) -> str:
        return f"{self.predicted} ({next(iter(self.probabilities.values())):.0%})"


@dataclass(frozen=True)
class VideoSummary:
    video: str
    estimates: dict[str, Estimate]  # by target
    classes: dict[str, LikelyClasses]
    failure: str


def make_unique_name(name: str, used_names: Collection[str]) -> str:
    """Return `name`, or the first of `name_2`, `name_3`, ... that is not in `used_names`."""
    candidates = (name if index == 1 else f"{name}_{index}" for index in count(1))
    return next(candidate for candidate in candidates if candidate not in used_names)


def build_prediction_table(
    ids: Sequence[str], predictions: Sequence[tuple[str, pd.DataFrame]], failures: Mapping[str, str]
) -> tuple[pd.DataFrame, list[str]]:
    """Join each target's predictions into one table with a row for each of `ids`.

    `predictions` pairs a target's name with a table indexed by video id. Its first column is the prediction,
    and any other column FIELD becomes NAME_FIELD. A name that is already used gets a numeric suffix: `video`
    has priority, then the targets. `table.attrs` maps each field, and `failure`, to its column.

    Returns the table and the targets' column names.
    """
    columns: dict[str, Any] = {"video": list(ids)}

    def add_column(name: str, values: pd.Series) -> str:
        name = make_unique_name(name, columns)
        columns[name] = values.reindex(ids).array
        return name

    names = [name for name, _ in predictions]
    targets = []
    for index, (name, table) in enumerate(predictions):
        if name in names[:index]:  # both a rating and a score
            name = make_unique_name(f"{name}_score", names)
        targets.append(add_column(name, table.iloc[:, 0]))
    fields = {
        target: {field: add_column(f"{target}_{field}", table[field]) for field in table.columns[1:]}
        for target, (_, table) in zip(targets, predictions, strict=True)
    }
    failure_column = add_column("failure", pd.Series(failures)) if failures else None
    joined = pd.DataFrame(columns)
    joined.attrs = {"fields": fields, "failure": failure_column}
    return joined, targets


def summarize_predictions(table: pd.DataFrame, targets: Sequence[str]) -> list[VideoSummary]:
    """Summarize each row of a table from `build_prediction_table`."""
    return [_summarize_row(row, targets, table.attrs) for row in table.to_dict("records")]


def compare_top_videos(table: pd.DataFrame, targets: Sequence[str]) -> list[str]:
    """For each score, describe whether each of the top videos is likely to outscore the next."""
    sentences = []
    for target in targets:
        if column := table.attrs["fields"][target].get("beats_next"):
            top = table.dropna(subset=target).nlargest(_MAX_COMPARED_PAIRS + 1, target)
            pairs = zip(top["video"], top["video"][1:], top[column], strict=False)
            sentences += [describe_comparison(target, *pair) for pair in pairs]
    return sentences


def _summarize_row(row: Mapping[Any, Any], targets: Sequence[str], layout: Mapping[Any, Any]) -> VideoSummary:
    values = {column: value for column, value in row.items() if not pd.isna(value)}
    estimates = {}
    classes = {}
    for target in filter(values.__contains__, targets):
        fields = {field: values.get(column) for field, column in layout["fields"][target].items()}
        if isinstance(values[target], str):
            probabilities = [(field[2:], value or 0) for field, value in fields.items() if field[:2] == "p_"]
            likeliest = sorted(probabilities, key=lambda pair: -pair[1])[:_MAX_DISPLAYED_CLASSES]
            classes[target] = LikelyClasses(values[target], dict(likeliest))
        else:
            estimates[target] = Estimate(values[target], fields.get("low"), fields.get("high"))
    return VideoSummary(row["video"], estimates, classes, values.get(layout["failure"], ""))
