"""A catalog with the columns that split it. The workspace keeps the one last trained on."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from footage.catalog.sources import Catalog, Sheet, read_source
from footage.catalog.splits import Split, hash_group_names, parse_part_names
from footage.catalog.tables import TABLE_SUFFIXES, Table
from footage.errors import InputError, StorageError
from footage.io.storage import Location, PathLike
from footage.progress import log_message
from reelray.settings.base import FitSettings, SourceSettings
from reelray.workspace.layout import Workspace


class CatalogSource(NamedTuple):
    """The options from which a catalog can be read again."""

    uri: str
    video: str  # the column of ids
    videos: str | None  # the URI of the --videos directory
    sheet: str | None
    tables: dict[str, str]  # the URI of each --table, and its column of ids


@dataclass(frozen=True)
class Dataset:
    catalog: Catalog
    group: str | None = None
    split: str | None = None
    source: CatalogSource | None = None

    def get_groups(self) -> list[str]:
        """Return each row's group, or an empty string."""
        return self.catalog.read_values(self.group) if self.group else [""] * len(self.catalog)

    def to_bytes(self) -> bytes:
        catalog = self.catalog
        tables = [{"name": s.table.name, "header": s.table.header, "rows": s.rows} for s in catalog.sheets]
        saved = {
            "name": catalog.name,
            "group": self.group,
            "split": self.split,
            "source": self.source and self.source._asdict(),
            "videos": dict(zip(catalog.ids, (location.uri for location in catalog.locations), strict=True)),
            "tables": tables,
        }
        return json.dumps(saved, ensure_ascii=False).encode()


def load_dataset(saved: Mapping[str, Any]) -> Dataset:
    """Return the dataset in `saved`, the parsed JSON of `Dataset.to_bytes`."""
    sheets = []
    for sheet in saved["tables"]:
        rows = [row for video_rows in sheet["rows"].values() for row in video_rows]
        sheets.append(Sheet(Table(sheet["name"], sheet["header"], rows), sheet["rows"]))
    locations = list(map(Location.from_path, saved["videos"].values()))
    catalog = Catalog(saved["name"], list(saved["videos"]), locations, tuple(sheets))
    source = CatalogSource(**saved["source"]) if saved.get("source") else None
    return Dataset(catalog, saved["group"], saved["split"], source)


def read_catalog(source: PathLike, settings: SourceSettings, *, include_audio: bool = False) -> Catalog:
    """Read `source` with the options in `settings`. `include_audio` also lists a directory's audio files."""
    catalog = read_source(source, video=settings.video, sheet=settings.sheet, include_audio=include_audio)
    if settings.videos and catalog.sheets:
        catalog = catalog.locate_videos(Location.from_path(settings.videos))
    return catalog.join_tables(settings.tables, video=settings.video)


def choose_dataset(workspace: Workspace, source: PathLike | None, settings: FitSettings) -> Dataset:
    """Read `source`, or reload the saved catalog if it is None, and validate its group and split columns."""
    tables = {Location.from_path(table).uri: settings.video for table in settings.tables}
    origin: CatalogSource | None
    if source is not None:
        catalog = read_catalog(source, settings)
        videos = settings.videos and Location.from_path(settings.videos).uri
        origin = CatalogSource(Location.from_path(source).uri, settings.video, videos, settings.sheet, tables)
    elif workspace.catalog.exists():
        saved = load_dataset(workspace.catalog.read_json())
        origin = saved.source or _infer_source(saved.catalog)
        catalog = _reload_catalog(saved.catalog, origin) if origin else saved.catalog
        if not origin:
            log_message(f"The saved copy of {catalog.name} is used. Give the catalog to apply edits to it.")
        catalog = catalog.join_tables(settings.tables, video=settings.video)
        origin = origin and origin._replace(tables=origin.tables | tables)
    else:
        raise InputError(f"{workspace.root} has no saved catalog. Give one after the command.")
    dataset = with_saved_columns(workspace, Dataset(catalog, settings.group, settings.split, origin))
    dataset = replace(dataset, split=dataset.split or catalog.default_split)
    _check_split(dataset)
    return dataset


def with_saved_columns(workspace: Workspace, dataset: Dataset) -> Dataset:
    """Fill the unset group and split columns of `dataset` with those of the saved catalog that it has."""
    saved = workspace.catalog.read_json() if workspace.catalog.exists() else {}
    names = {key: saved[key] for key in ("group", "split") if saved.get(key)}
    columns = {key: name for key, name in names.items() if dataset.catalog.has_column(name)}
    group, split = dataset.group or columns.get("group"), dataset.split or columns.get("split")
    return replace(dataset, group=group, split=split)


def _reload_catalog(saved: Catalog, source: CatalogSource) -> Catalog:
    """Read again whichever of the source and its tables still exist; the others keep their saved rows."""
    catalog = saved
    is_table = Location.from_path(source.uri).suffix in TABLE_SUFFIXES
    # A directory whose videos were all removed after extraction can still be trained on.
    probed_uris = [location.uri for location in saved.locations[:100]]
    if _is_present(source.uri) and (is_table or any(map(_is_present, probed_uris))):
        videos = source.videos if source.videos and _is_present(source.videos) else None
        options = {"video": source.video, "videos": videos, "sheet": source.sheet}
        current = read_catalog(source.uri, SourceSettings.from_options(options))
        table_names = {str(Location.from_path(uri)) for uri in source.tables}
        tables = [sheet for sheet in saved.sheets if sheet.table.name in table_names]
        # Saved locations follow moved videos, but an id that --videos did not match may match by now.
        directory = Location.from_path(videos) if videos else None
        rows = zip(saved.ids, saved.locations, strict=True)
        relocated = {
            name: location for name, location in rows if not directory or location != directory / name
        }
        locations = list(map(relocated.get, current.ids, current.locations, strict=True))
        catalog = replace(current, locations=locations, sheets=(*current.sheets, *tables))
    elif is_table:
        _log_saved_copy(source.uri)
    for uri, column in source.tables.items():
        if _is_present(uri):
            catalog = catalog.join_tables([uri], video=column)
        else:
            _log_saved_copy(uri)
    return catalog


def _log_saved_copy(uri: str) -> None:
    log_message(
        f"{Location.from_path(uri)} cannot be read, so its saved copy is used. Give its new path, if any."
    )


def _infer_source(catalog: Catalog) -> CatalogSource | None:
    """Infer the source from the names that formats 1 and 2 saved. None for a workbook (sheet unknown)."""
    names = [sheet.table.name for sheet in catalog.sheets]
    if any(name.lower().endswith((".xlsx", ".xlsm", ".xltx", ".xltm")) for name in names):
        return None
    column = "video"
    if names[:1] == [catalog.name]:
        sheet = catalog.sheets[0]
        for index, name in enumerate(sheet.table.header):
            if all(rows[0][1][index].replace("\\", "/") == video for video, rows in sheet.rows.items()):
                column = name
                break

    def get_uri(name: str) -> str:
        """Restore the bucket's options, such as its endpoint, which only the videos' URIs have."""
        return Location.from_path(name, base=catalog.locations[0]).uri

    joined = (sheet.table for sheet in catalog.sheets if sheet.table.name != catalog.name)
    tables = {get_uri(table.name): column if table.has_column(column) else "video" for table in joined}
    return CatalogSource(get_uri(catalog.name), column, None, None, tables)


def _is_present(uri: str) -> bool:
    try:
        return Location.from_path(uri).exists()
    except StorageError as error:  # training needs only the workspace
        log_message(f"The saved copy of the catalog is used. {error}")
        return False


def _check_split(dataset: Dataset) -> None:
    groups = dataset.get_groups()
    if dataset.group and not any(groups):
        raise InputError(f"The --group column {dataset.group!r} is empty. Fill it in, or give --group video.")
    if not dataset.split:
        return
    parts = parse_part_names(dataset.catalog.read_values(dataset.split))
    Split.from_part_names(hash_group_names(dataset.catalog.ids), parts)
    first_by_group: dict[str, tuple[str, str]] = {}
    for video, group, part in zip(dataset.catalog.ids, groups, parts, strict=True):
        other_video, other_part = first_by_group.setdefault(group, (video, part))
        if group and part != other_part:
            raise InputError(
                f"The group {group!r} in {dataset.group!r} is on two sides of {dataset.split!r}: "
                f"{other_video} is {other_part} and {video} is {part}. Put each group on one side, or give "
                "--group video to have no groups."
            )
