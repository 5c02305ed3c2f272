"""`reelray search`."""

from dataclasses import replace

import numpy as np

from cluster.session import check_persistent
from footage.catalog.sources import read_source
from footage.errors import InputError, suggest_choice
from footage.io.storage import Location, PathLike
from reelray.api import expose_command
from reelray.retrieval.query import SearchResult, run_query, validate_query
from reelray.retrieval.searcher import Searcher, open_searcher
from reelray.settings.extract import DecodeSettings
from reelray.settings.predict import SearchSettings
from reelray.workspace.opening import open_workspace


@expose_command
def search(query: str | None = None, *, workspace: PathLike, settings: SearchSettings) -> SearchResult:
    """Find moments by a text `query` of what is seen or said, by the example `like`, or by both.

    Returns:
        A result whose `hits` are in descending order of score.

    Raises:
        InputError: There is no `query` and no `like`, a filter is invalid, or the workspace has no features.
    """
    for path in filter(None, (settings.output, settings.export)):
        check_persistent(Location.from_path(path))
    text = (query or "").strip()
    validate_query(text, has_example=bool(settings.like))
    searcher = open_searcher(open_workspace(workspace))
    example_embedding = _embed_example(searcher, settings.like, settings) if settings.like else None
    result = run_query(searcher, text, example_embedding, settings)
    title = text or f"Like {settings.like}"
    return _write_outputs(result, title, searcher, settings) if settings.output or settings.export else result


def _embed_example(searcher: Searcher, video: str, settings: SearchSettings) -> np.ndarray:
    """Embed `video`, a path or an id. An existing file takes precedence over an id of the same name."""
    if not Location.from_path(video).get_info().is_file:
        if video in searcher.videos:
            return searcher.embed_stored_video(video)
        hint = suggest_choice(video, searcher.ids[:5000])
        raise InputError(f"--like {video!r} is neither a file nor an extracted video. {hint}")
    catalog = read_source(video)
    if len(catalog) > 1:
        raise InputError(f"--like takes one video, and {video} lists {len(catalog):,}.")
    return searcher.embed_catalog(catalog, settings.to_stage(DecodeSettings))[0]


def _write_outputs(
    result: SearchResult, title: str, searcher: Searcher, settings: SearchSettings
) -> SearchResult:
    from reelray.retrieval.output import export_clips, write_hits  # loads pandas and the decoder

    files = []
    failures = {}
    if settings.output:
        files.append(str(Location.from_path(settings.output)))
        write_hits(Location.from_path(settings.output), title, result.hits, result.notes, searcher)
    if settings.export:
        directory = Location.from_path(settings.export)
        for hit, clip, cause in export_clips(directory, result.hits, searcher.videos):
            if clip:
                files.append(clip)
            else:
                failures[hit.video] = f"not exported: {cause}"
    return replace(result, files=files, failures=failures)
