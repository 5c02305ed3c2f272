"""One search from query to result, for both the command and the service. Errors name no CLI flag."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from rich.console import RenderableType

from footage.errors import InputError
from reelray.results import CommandResult, build_table, format_number, format_timestamp
from reelray.retrieval.searcher import Hit, Query, Searcher
from reelray.settings.predict import SearchSettings
from reelray.settings.train import MAX_TEXT_CHARACTERS


@dataclass(frozen=True, kw_only=True)
class SearchResult(CommandResult):
    """The result of a search.

    Attributes:
        hits: In descending order of score.
        matches_well: Whether any hit is a good match; None for a search by example and the paper's variants.
        searched: The number of videos that passed the filters.
        notes: Warnings about the result.
        files: The paths written for `output` and `export`.
    """

    hits: list[Hit]
    matches_well: bool | None
    searched: int
    notes: list[str]
    files: list[str] = field(default_factory=list)

    def render_lines(self) -> Iterator[RenderableType]:
        header = ["Rank", "Video", "Time", "Score", "Said"][: 4 + any(hit.text for hit in self.hits)]
        rows = []
        for rank, hit in enumerate(self.hits, 1):
            time_range = f"{format_timestamp(hit.start)} to {format_timestamp(hit.end)}"
            rows.append([str(rank), hit.video, time_range, format_number(hit.score), hit.text][: len(header)])
        if rows:
            yield build_table(header, rows)
        yield from self.notes
        yield from (f"Wrote {file}" for file in self.files)


def validate_query(text: str, *, has_example: bool) -> None:
    """Raise `InputError` if `text` is too long, or if it is empty and there is no example video."""
    if not text and not has_example:
        raise InputError("There is nothing to search for. Give a text query or an example video.")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InputError(f"The query has {len(text):,} characters. Cut it to {MAX_TEXT_CHARACTERS:,}.")


def run_query(
    searcher: Searcher, text: str, example_embedding: np.ndarray | None, settings: SearchSettings
) -> SearchResult:
    """Search by `text`, by an `example_embedding` of shape (width,), or by both.

    Uses `top`, `moments`, `within`, `where` and `device` of `settings`, and writes no output file.
    Raises `InputError` for an invalid query or filter.
    """
    text = text.strip()
    validate_query(text, has_example=example_embedding is not None)
    masks = list(map(searcher.filter.match_condition, settings.where))
    if settings.within:
        masks.append(np.any(list(map(searcher.filter.match_name, settings.within)), axis=0))
    mask = np.all(masks, axis=0) if masks else None
    video_count = len(searcher.ids) if mask is None else int(mask.sum())
    hits_per_video = settings.moments or (settings.top if settings.within and video_count == 1 else 1)
    query = Query(text, example_embedding, settings.top, hits_per_video, mask, settings.device)
    hits, matches_well = searcher.find_hits(query)

    notes = []
    if not video_count:
        notes.append("No video meets those conditions.")
    elif matches_well is False:
        notes.append("Nothing matches well. These are only the nearest." if hits else "Nothing matches.")
    if searcher.unsearched_count:
        notes.append(
            f"{searcher.unsearched_count:,} extracted videos were not searched, as they lack the features "
            f"{searcher.features.name!r}. Extract them again, with no options."
        )
    return SearchResult(hits=hits, matches_well=matches_well, searched=video_count, notes=notes)
