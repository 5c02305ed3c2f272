"""Write search hits as an HTML page with thumbnails, a table, or clips."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from pathlib import Path

import pandas as pd

from footage.catalog.tables import encode_dataframe
from footage.errors import VideoError
from footage.features.store import FeatureSet
from footage.io.identity import is_indexed_file
from footage.io.media import is_image
from footage.io.storage import Location
from footage.video.cutting import cut_clip
from reelray.reporting.render import render_template
from reelray.reporting.thumbnails import get_thumbnails
from reelray.results import format_timestamp
from reelray.retrieval.searcher import Hit, Searcher

MAX_THUMBNAILS = 500


def write_hits(
    file: Location, title: str, hits: Sequence[Hit], notes: Sequence[str], searcher: Searcher
) -> None:
    if file.suffix != ".html":
        table = pd.DataFrame(map(asdict, hits), columns=[field.name for field in fields(Hit)])
        file.write_bytes(encode_dataframe(table, file.suffix))
        return
    keys = [(hit.video, hit.seconds) for hit in hits[:MAX_THUMBNAILS]]
    images = get_thumbnails(searcher.workspace, searcher.features, keys)
    rows = [(hit, images.get((hit.video, hit.seconds), ""), _format_link(hit)) for hit in hits]
    file.write_bytes(render_template("retrieval/hits.html", title=title, hits=rows, notes=notes).encode())


def export_clips(
    directory: Location, hits: Sequence[Hit], features: FeatureSet
) -> Iterator[tuple[Hit, str, str]]:
    """Write a clip for each of `hits` to `directory`. Yield the hit, and its path or failure cause."""
    for rank, hit in enumerate(hits, 1):
        stored = features.entries[hit.video].video
        if not is_indexed_file(stored):
            yield hit, "", "its file is missing or has changed. Extract it from where it now is."
            continue
        source = Location.from_path(stored.uri)
        name = f"{rank:02d}-{format_clip_name(source, hit.start)}"
        try:
            if is_image(source.name):
                clip, data = directory / f"{name}{source.suffix}", source.read_bytes()
            else:
                clip, data = directory / f"{name}.mp4", cut_clip(source, hit.start, hit.end)
        except VideoError as error:
            yield hit, "", str(error)
        else:
            clip.write_bytes(data)
            yield hit, str(clip), ""


def format_clip_name(video: Location, start: float) -> str:
    stem = re.sub(r"[^\w.-]+", "-", posixpath.splitext(video.name)[0])[:60]
    return f"{stem}-{format_timestamp(start).replace(':', '.')}"


def _format_link(hit: Hit) -> str:
    """Return a URI that plays a local file from the hit's start; empty for a remote file."""
    return f"{Path(hit.path).as_uri()}#t={hit.start:.1f}" if hit.path.startswith("/") else ""
