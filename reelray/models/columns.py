"""Read and validate the catalog columns that a fit uses, before any long work."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from footage.catalog.sources import Catalog
from footage.errors import InputError
from footage.progress import log_message
from linear.scales import find_outliers
from linear.targets import TargetColumn, TargetKind
from reelray.settings.train import MAX_TEXT_CHARACTERS, SweepSettings, TrainSettings
from reelray.settings.tune import TuneSettings

MEDIAEVAL_SCORES = ("short-term_memorability", "long-term_memorability")
MIN_VIDEOS = 10
MAX_CLASSES = 1000
_MAX_LISTED_VALUES = 20

type ModelSettings = TrainSettings | TuneSettings


@dataclass(frozen=True)
class Columns:
    targets: list[TargetColumn]
    texts: list[str] | None
    warnings: list[str]  # problems that do not stop the fit


def add_implied_columns(settings: ModelSettings, catalog: Catalog) -> ModelSettings:
    """For scores, default to MediaEval's score columns and to a joined table's captions."""
    if isinstance(settings, TrainSettings):
        return settings
    scores = settings.scores or tuple(filter(catalog.has_column, MEDIAEVAL_SCORES))
    if not scores:
        choices = f"one of {', '.join(catalog.columns)}" if catalog.columns else "give a catalog that has one"
        raise InputError(f"Name the column to predict with --score: {choices}.")
    caption_flags = [sheet.table.has_column("caption") for sheet in catalog.sheets]
    has_captions = any(caption_flags) and not caption_flags[0]
    return settings.to_stage(
        TuneSettings, scores=scores, text=settings.text or ("caption" if has_captions else None)
    )


def read_target(catalog: Catalog, name: str, kind: TargetKind, classes: Collection[str] = ()) -> TargetColumn:
    """`classes` are those of a fitted model, which a label's cells are parsed against."""
    if kind == "label":
        return TargetColumn.from_labels(name, catalog.read_labels(name, classes))
    return TargetColumn(name, kind, catalog.read_numbers(name))


def read_columns(settings: ModelSettings, catalog: Catalog) -> Columns:
    """Read the columns in `settings`, without outliers. Raises InputError if one cannot be learned."""
    if isinstance(settings, TuneSettings):
        targets = [read_target(catalog, name, "score") for name in settings.scores]
        texts = catalog.read_texts(settings.text) if settings.text else None
    else:
        if isinstance(settings, SweepSettings) and not settings.text:
            raise InputError("A sweep searches how SemNet learns from text. Name the column with --text.")
        if not settings.has_targets:
            names = ", ".join(catalog.columns) or "none"
            raise InputError(
                f"Name a column to learn with --text, --label or --rating. The columns: {names}."
            )
        settings.stat_word_vectors()
        targets = [read_target(catalog, name, "label") for name in settings.labels]
        targets += [read_target(catalog, settings.rating, "rating")] if settings.rating else []
        texts = _read_search_texts(catalog, settings.text) if settings.text else None
    warnings = []
    for index, target in enumerate(targets):
        if target.kind != "label" and (description := describe_outliers(catalog, target)):
            warnings.append(f"{target.name}: left out as likely mistakes: {description}")
            target = replace(target, values=np.where(find_outliers(target.values), np.nan, target.values))
        if isinstance(settings, TuneSettings) and settings.annotations:
            target = _add_weights(catalog, target, settings.annotations[index % len(settings.annotations)])
        targets[index] = target
        warnings += _validate_target(target) + describe_unlabeled(target)
    return Columns(targets, texts, warnings)


def check_columns(settings: ModelSettings, catalog: Catalog) -> None:
    """Print the warnings of `read_columns`, or raise its InputError."""
    for warning in read_columns(settings, catalog).warnings:
        log_message(warning)


def describe_outliers(catalog: Catalog, target: TargetColumn) -> str:
    """List the values that lie far from all others, or return "" if there are none."""
    mask = find_outliers(target.values)
    if not mask.any():
        return ""
    values = [
        f"{target.values[row]:g} for {catalog.ids[row]} (row {catalog.get_row_number(row, target.name)})"
        for row in np.flatnonzero(mask)[:_MAX_LISTED_VALUES].tolist()
    ]
    low, high = np.nanmin(target.values[~mask]), np.nanmax(target.values[~mask])
    return f"{_format_list(values, mask.sum())}. The other values run from {low:g} to {high:g}."


def describe_unlabeled(target: TargetColumn) -> list[str]:
    count = (~target.labeled_mask).sum()
    noun = "score" if target.kind == "score" else "value"
    return [f"{target.name}: {count:,} videos have no usable {noun} and were left out."] if count else []


def _format_list(items: list[str], total: int) -> str:
    return ", ".join(items) + (f" and {total - len(items):,} more" if total > len(items) else "")


def _add_weights(catalog: Catalog, target: TargetColumn, column: str) -> TargetColumn:
    weights = np.where(target.labeled_mask, catalog.read_numbers(column), 0)
    if len(invalid_rows := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise InputError(
            f"{catalog.ids[invalid_rows[0]]} has a score in {target.name!r} but no count of 0 or more in "
            f"{column!r}. Fill it in, or leave out --annotations."
        )
    return replace(target, weights=weights)


def _validate_target(target: TargetColumn) -> list[str]:
    """Raise InputError if `target` cannot be learned, and otherwise return warnings."""
    values = target.values[target.labeled_mask].tolist()
    _validate_values(target.name, target.kind, values)
    if target.kind != "label":
        return []
    sizes = Counter(name for names in values for name in names)
    if len(sizes) > MAX_CLASSES or max(sizes.values()) == 1:
        raise InputError(
            f"{target.name!r} has {len(sizes):,} classes for {len(values):,} videos. A --label needs "
            f"classes that videos share, {MAX_CLASSES:,} at most. Free text goes to --text, and numbers "
            "to --rating or --score."
        )
    singletons = sorted(name for name, size in sizes.items() if size == 1)
    names = _format_list(singletons[:5], len(singletons))
    warning = f"{target.name}: a class with one video cannot be both learned and tested: {names}."
    return [warning] if names else []


def _read_search_texts(catalog: Catalog, column: str) -> list[str]:
    texts = [text.strip() for text in catalog.read_texts(column)]
    _validate_values(column, "text", list(filter(None, texts)))
    if (length := max(map(len, texts))) > MAX_TEXT_CHARACTERS:
        raise InputError(
            f"A text in {column!r} has {length:,} characters. Cut it to {MAX_TEXT_CHARACTERS:,}."
        )
    return texts


def _validate_values(column: str, noun: str, values: Collection[object]) -> None:
    if len(values) < MIN_VIDEOS:
        raise InputError(
            f"Only {len(values)} videos have a {noun} in {column!r}. A fit needs {MIN_VIDEOS}, and hundreds "
            "to do well."
        )
    if len(set(values)) < 2:
        value = next(iter(values))
        description = f"{value:g}" if isinstance(value, float) else "the same"
        raise InputError(
            f"Every {noun} in {column!r} is {description}, so there is nothing to learn from it."
        )
