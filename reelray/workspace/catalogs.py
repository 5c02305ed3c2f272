"""The saved catalogs whose columns a search can filter by. Their rows follow videos that move."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from footage.catalog.sources import Catalog
from footage.digest import compute_digest
from footage.io.inventory import VideoFile, get_sample_hash
from footage.io.storage import Location
from reelray.workspace.dataset import Dataset, load_dataset
from reelray.workspace.layout import Workspace
from reelray.workspace.split import read_split_rows


def save_extracted_catalog(workspace: Workspace, catalog: Catalog) -> None:
    """Save `catalog` if it has columns, in place of an earlier one of the same name."""
    if catalog.sheets:
        file = workspace.extracted_catalogs / f"{compute_digest(catalog.name)}.json"
        file.write_bytes(Dataset(catalog).to_bytes())


def relocate_catalog_rows(workspace: Workspace, new_uris: Mapping[str, str]) -> None:
    """Rewrite the saved catalogs so that a row whose URI is a key of `new_uris` has that key's value."""
    if not new_uris:
        return
    for file, saved in _read_saved_catalogs(workspace):
        videos = {video: new_uris.get(uri, uri) for video, uri in saved["videos"].items()}
        if videos != saved["videos"]:
            file.write_bytes(json.dumps(saved | {"videos": videos}, ensure_ascii=False).encode())


def load_catalogs(workspace: Workspace, stored: Sequence[VideoFile]) -> list[Catalog]:
    """Return the extracted catalogs and the one last trained on, oldest first, for the videos `stored`."""
    catalogs = []
    for file, saved in _read_saved_catalogs(workspace):
        catalog = load_dataset(saved).catalog
        catalogs.append(_locate_copies(workspace, catalog, stored) if file == workspace.catalog else catalog)
    return catalogs


def _read_saved_catalogs(workspace: Workspace) -> list[tuple[Location, dict[str, Any]]]:
    """Return each file with its JSON, oldest first. `saved_ns` preserves that order through a rewrite."""
    files = [*workspace.extracted_catalogs.list_files(), workspace.catalog]
    catalogs = [
        (file, {"saved_ns": file.get_info().mtime_ns or 0} | file.read_json())
        for file in files
        if file.suffix == ".json" and file.exists()
    ]
    return sorted(catalogs, key=lambda pair: pair[1]["saved_ns"])


def _locate_copies(workspace: Workspace, catalog: Catalog, stored: Sequence[VideoFile]) -> Catalog:
    """Point rows that were trained on at another path than they were extracted at to the stored path."""
    stored_uris = {video.uri for video in stored}
    listed_uris = {location.uri for location in catalog.locations}
    if listed_uris <= stored_uris:
        return catalog
    unlisted = defaultdict(list)
    for video in stored:
        if video.fingerprint and video.uri not in listed_uris:
            # The split may have been saved before the fingerprint had a content hash.
            for key in {video.fingerprint, get_sample_hash(video.fingerprint)}:
                unlisted[key].append(video.uri)
    originals = {row.video: unlisted.get(row.fingerprint, []) for row in read_split_rows(workspace)}
    locations = []
    for video_id, location in zip(catalog.ids, catalog.locations, strict=True):
        uris = originals.get(video_id, [])
        is_copy = len(uris) == 1 and location.uri not in stored_uris
        locations.append(Location.from_path(uris[0]) if is_copy else location)
    return replace(catalog, locations=locations)
