"""List the videos of a source, and read their values from its tables."""

import posixpath
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from footage.catalog.directories import list_media, normalize_unicode, resolve_unicode_paths
from footage.catalog.labels import split_labels
from footage.catalog.literals import decode_literal
from footage.catalog.matching import find_frame_directories, match_names
from footage.catalog.numbers import parse_numbers
from footage.catalog.raters import average_raters
from footage.catalog.tables import TABLE_SUFFIXES, Row, Table, read_table
from footage.errors import InputError, suggest_choice
from footage.io.storage import Location, PathLike, find_unsupported_scheme
from footage.progress import log_message

DIRECTORY_COLUMN = "folder"
# Hugging Face's VideoFolder layout.
_METADATA_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_METADATA_KEY = "file_name"
_SPLIT_COLUMN = "folder_split"
_SPLIT_DIRECTORY = re.compile(r"(?:^|/)(train|validation|valid|val|dev|test)/", re.IGNORECASE)
_TIME_RANGE_COLUMNS = (("time_start", "time_end"), ("start_time", "end_time"), ("start", "end"))


@dataclass(frozen=True)
class Sheet:
    """A table, with its rows grouped by video id."""

    table: Table
    rows: dict[str, list[Row]]

    def describe_row(self, video_id: str) -> str:
        """Return the table name and first row number of `video_id`, for an error message."""
        return self.table.name + (f", row {self.rows[video_id][0][0]}" if video_id in self.rows else "")


class _Column:
    """One column of a sheet. `video_ids`, `rows` and `cells` are parallel lists."""

    def __init__(self, sheet: Sheet, name: str) -> None:
        self.table = sheet.table
        self.name = name
        self.index = sheet.table.find_column(name)
        self.video_ids = [video_id for video_id, rows in sheet.rows.items() for _ in rows]
        self.rows = list(chain.from_iterable(sheet.rows.values()))
        self.cells = [cells[self.index] for _, cells in self.rows]
        self.has_repeated_videos = len(self.rows) > len(sheet.rows)

    def describe_cell(self, index: int) -> str:
        return f"{self.table.name}, row {self.rows[index][0]}, column {self.name!r}"

    def parse_numbers(self) -> list[float | None]:
        numbers = parse_numbers(self.cells, self.describe_cell, self.table.delimiter)
        values = [None if number != number else number for number in numbers]
        if self.has_repeated_videos:
            average_raters(self.table, self.video_ids, self.rows, values, self.index, self.describe_cell)
        return values


@dataclass(frozen=True)
class Catalog:
    """The videos of a source. Column readers return one value per video, in the order of `ids`.

    A column that several sheets have is merged. Readers raise InputError if the column is absent, a cell is
    invalid, or the rows of one video conflict.
    """

    name: str
    ids: list[str]
    locations: list[Location]
    sheets: tuple[Sheet, ...] = ()
    missing_causes: Mapping[str, str] = field(default_factory=dict)  # by id: the cause if its file is missing
    unreadable_directories: tuple[str, ...] = ()  # directories that could not be listed
    is_upload: bool = False  # its files belong to no workspace
    subtitle_files: tuple[str, ...] = ()  # URIs, for a directory source
    default_split: str | None = None  # the split column that the source's layout implies

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for sheet in self.sheets for name in sheet.table.header if name))

    def has_column(self, column: str) -> bool:
        return column == DIRECTORY_COLUMN or self.has_table_column(column)

    def has_table_column(self, column: str) -> bool:
        """Return whether one of the tables has `column`."""
        return any(sheet.table.has_column(column) for sheet in self.sheets)

    def take_rows(self, rows: Iterable[int]) -> Catalog:
        """Return the catalog of the videos at the indices `rows`."""
        indices = list(rows)
        ids, locations = [self.ids[i] for i in indices], [self.locations[i] for i in indices]
        return replace(self, ids=ids, locations=locations)

    def join_tables(self, tables: Sequence[PathLike], *, video: str = "video") -> Catalog:
        """Join `tables` by their column `video`. A table that was joined before is replaced."""
        new_sheets = {str(file): self._join_table(file, video) for file in map(Location.from_path, tables)}
        retained_sheets = [sheet for sheet in self.sheets if sheet.table.name not in new_sheets]
        return replace(self, sheets=(*retained_sheets, *new_sheets.values()))

    def locate_videos(self, directory: Location) -> Catalog:
        """Locate the videos under `directory`, at any depth, by the rules of `match_names`."""
        if not directory.is_directory():
            raise InputError(f"There is no directory {directory}. Check --videos.")
        sheet = self.sheets[0]
        paths = list_media(directory).media
        frame_directories = find_frame_directories(paths)
        names = [video_id for video_id in self.ids if video_id not in frame_directories]
        matches = match_names(names, paths, sheet.describe_row, time_ranges=_read_time_ranges(sheet))
        causes = {}
        if unmatched_ids := [name for name in names if name not in matches]:
            file_names = sorted(map(posixpath.basename, paths))
            for video_id in unmatched_ids:
                index = min(bisect(file_names, posixpath.basename(video_id)), len(file_names) - 1)
                causes[video_id] = self.missing_causes.get(video_id) or (
                    f"missing: no file in {directory} matches {video_id!r}"
                    + (f"; the next file name in order is {file_names[index]!r}" if file_names else "")
                    + ". Correct the cell, --video or --videos."
                )
        locations = [
            directory / matches[video_id] if video_id in matches else _resolve_path(video_id, directory)
            for video_id in self.ids
        ]
        return replace(self, locations=locations, missing_causes=causes)

    def read_texts(self, column: str) -> list[str]:
        """Return each video's distinct captions, one per line. A list literal holds several captions."""
        captions: dict[str, list[str]] = defaultdict(list)
        for sheet in self._find_sheets(column):
            index = sheet.table.find_column(column)
            for video_id, rows in sheet.rows.items():
                captions[video_id] += [_decode_captions(cells[index]) for _, cells in rows if cells[index]]
        return ["\n".join(dict.fromkeys(captions[video_id])).replace("\xa0", " ") for video_id in self.ids]

    def read_values(self, column: str) -> list[str]:
        """Return each video's cell text, or "" if it has none."""
        columns = self._read_columns(column)
        return self._merge_values(columns, (cell or None for part in columns for cell in part.cells), "")

    def read_labels(self, column: str, known_classes: Collection[str] = ()) -> list[tuple[str, ...]]:
        """Return each video's classes. `known_classes` are the classes of a trained model."""
        columns = self._read_columns(column)

        def describe_cell(index: int) -> str:
            part, index = _locate_cell(columns, index)
            return part.describe_cell(index)

        cells = [cell for part in columns for cell in part.cells]
        no_classes: tuple[str, ...] = ()
        is_implicit = not self.has_table_column(column)
        labels = split_labels(cells, describe_cell, known_classes, pipe_only=is_implicit)
        return self._merge_values(columns, labels, no_classes)

    def read_numbers(self, column: str) -> NDArray[np.float64]:
        """Return each video's number, or NaN if it has none. Rows of several raters are averaged."""
        columns = self._read_columns(column)
        numbers = chain.from_iterable(part.parse_numbers() for part in columns)
        fix = "Keep one of them, or add a 'rater' column to average a table's rows."
        return np.array(self._merge_values(columns, numbers, np.nan, fix), dtype=np.float64)

    def get_missing_cause(self, video_id: str, uri: str) -> str:
        """Return the failure cause for `video_id`, whose resolved `uri` does not exist."""
        return self.missing_causes.get(video_id) or (
            f"missing: there is no file {Location.from_path(uri)}. "
            "Correct the path, or give the directory of the videos with --videos."
        )

    def get_row_number(self, index: int, column: str) -> int:
        """Return the table row, as an editor numbers it, that holds the value of the video at `index`."""
        return next(
            number
            for sheet in self._find_sheets(column)
            for number, cells in sheet.rows.get(self.ids[index], ())
            if cells[sheet.table.find_column(column)]
        )

    @cached_property
    def _directory_sheet(self) -> Sheet:
        """The implicit "folder" column, which holds the name of each file's directory."""
        directory_names = [location.parent.name for location in self.locations]
        return _build_sheet(self.name, DIRECTORY_COLUMN, self.ids, directory_names)

    def _find_sheets(self, column: str) -> list[Sheet]:
        if sheets := [sheet for sheet in self.sheets if sheet.table.has_column(column)]:
            # Joined tables may spell one video's id differently, which is no conflict.
            return sheets[:1] if sheets[0].table.is_key(column) else sheets
        if column == DIRECTORY_COLUMN:
            return [self._directory_sheet]
        hint = suggest_choice(column, self.columns)
        if not self.sheets:
            hint = "A directory has only 'folder', each video's directory name. Add others with --table."
        raise InputError(f"{self.name} has no column {column!r}. {hint}")

    def _read_columns(self, column: str) -> list[_Column]:
        return [_Column(sheet, column) for sheet in self._find_sheets(column)]

    def _merge_values[T](
        self, columns: list[_Column], values: Iterable[T | None], default: T, fix: str = "Keep one of them."
    ) -> list[T]:
        """Reduce `values`, one per cell of `columns`, to one per video. None is an empty cell."""
        video_ids = chain.from_iterable(part.video_ids for part in columns)
        first_values: dict[str, tuple[T, int]] = {}
        for index, (video_id, value) in enumerate(zip(video_ids, values, strict=True)):
            if value is not None:
                first_value, first_index = first_values.setdefault(video_id, (value, index))
                if first_value != value:
                    part, row = _locate_cell(columns, index)
                    first_part, first_row = _locate_cell(columns, first_index)
                    raise InputError(
                        f"{part.describe_cell(row)}: {video_id} has {part.cells[row]!r} here and "
                        f"{first_part.cells[first_row]!r} in row {first_part.rows[first_row][0]}"
                        f"{'' if first_part is part else f' of {first_part.table.name}'}. {fix}"
                    )
        return [first_values[video_id][0] if video_id in first_values else default for video_id in self.ids]

    def _join_table(self, file: Location, key: str) -> Sheet:
        """Match a table's rows to videos: as paths relative to `file`, else by `match_names`."""
        sheet = _group_rows(read_table(file, key=key))
        prefix = file.parent.path.rstrip("/") + "/"
        ids_by_path = {
            location.path.removeprefix(prefix): video_id
            for video_id, location in zip(self.ids, self.locations, strict=True)
            if location.root == file.root and location.path.startswith(prefix)
        }
        matches = {name: ids_by_path[name] for name in sheet.rows if name in ids_by_path}
        if names := [name for name in sheet.rows if name not in matches]:
            # A table of one subdirectory, such as train/metadata.csv, does not describe test/.
            is_scoped = matches and str(file.parent).startswith(f"{self.name}/")
            candidate_ids = list(ids_by_path.values()) if is_scoped else self.ids
            matched_ids = set(matches.values())
            matches |= match_names(
                names,
                [video_id for video_id in candidate_ids if video_id not in matched_ids],
                sheet.describe_row,
                ignore_directories=True,
                time_ranges=_read_time_ranges(sheet),
            )
        if not matches:
            raise InputError(
                f"{file} names none of the videos: it has {next(iter(sheet.rows), '')!r} where the source "
                f"has ids like {self.ids[0]!r}. Use the same ids, in a column of their own."
            )
        return _rekey_sheet(sheet, matches)


def read_source(
    source: PathLike | Location,
    *,
    video: str = "video",
    sheet: str | None = None,
    include_audio: bool = False,
) -> Catalog:
    """List the videos of the file, directory or table `source`, without opening any. Raises InputError.

    `video` is a table's column of paths, and `sheet` its xlsx worksheet.
    """
    location = Location.from_path(source)
    if location.is_directory():
        catalog = _read_directory(location, include_audio)
    elif location.suffix in TABLE_SUFFIXES:
        catalog = _read_catalog_file(location, video, sheet)
    elif location.exists():
        catalog = Catalog(str(location), [location.name], [location])
    else:
        raise InputError(f"There is no video, directory or catalog at {location}. Check the path.")
    if not catalog.ids:
        raise InputError(f"{location} has no videos. Give a directory of videos or images, or a catalog.")
    return catalog


def _read_directory(directory: Location, include_audio: bool) -> Catalog:
    listing = list_media(directory, include_audio=include_audio)
    for warning in listing.format_warnings():
        log_message(warning)
    metadata_paths = [path for path in listing.tables if posixpath.basename(path) in _METADATA_FILES]
    ids_by_path = {normalize_unicode(path): path for path in listing.media if metadata_paths}
    sheets = []
    errors = []
    for path in metadata_paths:
        try:
            sheet = _group_rows(read_table(directory / path, key=_METADATA_KEY))
        except InputError as error:  # the file was not requested, so it must not stop an extraction
            errors.append(error)
            continue
        paths = {name: normalize_unicode(posixpath.normpath(f"{path}/../{name}")) for name in sheet.rows}
        if matches := {name: ids_by_path[path] for name, path in paths.items() if path in ids_by_path}:
            sheets.append(_rekey_sheet(sheet, matches))
    if errors:
        log_message(f"Skipped {len(errors):,} of {len(metadata_paths):,} metadata files. {errors[0]}")
    split_sheet = _read_split_directories(str(directory), listing.media) if sheets else None
    if split_sheet:
        sheets.append(split_sheet)
    return Catalog(
        str(directory),
        listing.media,
        [directory / path for path in listing.media],
        tuple(sheets),
        unreadable_directories=tuple(listing.unreadable),
        subtitle_files=tuple((directory / path).uri for path in listing.subtitles),
        default_split=_SPLIT_COLUMN if split_sheet else None,
    )


def _read_split_directories(name: str, paths: list[str]) -> Sheet | None:
    """Return each path's split directory. None unless all `paths` have one, including train and test."""
    parts = [match[1].lower() for match in map(_SPLIT_DIRECTORY.search, paths) if match]
    if len(parts) < len(paths) or not {"train", "test"} <= set(parts):
        return None
    return _build_sheet(name, _SPLIT_COLUMN, paths, parts)


def _build_sheet(name: str, column: str, video_ids: list[str], cells: list[str]) -> Sheet:
    """Build a sheet with one `column`, which holds a cell for each of `video_ids`."""
    rows = [(number, [cell]) for number, cell in enumerate(cells, 1)]
    rows_by_id = {video_id: [row] for video_id, row in zip(video_ids, rows, strict=True)}
    return Sheet(Table(name, [column], rows), rows_by_id)


def _read_catalog_file(file: Location, key: str, worksheet: str | None) -> Catalog:
    sheet = _group_rows(read_table(file, key=key, sheet=worksheet))
    directory = file.parent
    locations = resolve_unicode_paths(_resolve_path(video_id, directory) for video_id in sheet.rows)
    causes = {
        video_id: f"missing: row {rows[0][0]} has a {scheme}:// address. "
        "Download the video, and list its path."
        for video_id, rows in sheet.rows.items()
        if "://" in video_id and (scheme := find_unsupported_scheme(video_id))
    }
    return Catalog(str(file), list(sheet.rows), locations, (sheet,), causes)


def _resolve_path(path: str, directory: Location) -> Location:
    """An unsupported URL resolves to a nonexistent file, so that only its own row fails."""
    is_unsupported = "://" in path and find_unsupported_scheme(path)
    return directory / path if is_unsupported else Location.from_path(path, base=directory)


def _group_rows(table: Table) -> Sheet:
    """Group the rows of `table` by the text of its key column."""
    index = table.find_column(table.key)
    rows: dict[str, list[Row]] = defaultdict(list)
    for row in table.rows:
        if not (name := row[1][index]):
            raise InputError(
                f"{table.name}, row {row[0]}: column {table.key!r} is empty. "
                "Name the video, or delete the row."
            )
        rows[name.replace("\\", "/")].append(row)
    return Sheet(table, dict(rows))


def _rekey_sheet(sheet: Sheet, ids_by_name: Mapping[str, str]) -> Sheet:
    rows: dict[str, list[Row]] = defaultdict(list)
    for name, video_id in ids_by_name.items():
        rows[video_id] += sheet.rows[name]
    return Sheet(sheet.table, dict(rows))


def _read_time_ranges(sheet: Sheet) -> dict[str, list[str]]:
    """Return "START_END" for each row of each video; empty if the table has no time range columns."""
    for columns in _TIME_RANGE_COLUMNS:
        if all(map(sheet.table.has_column, columns)):
            indices = list(map(sheet.table.find_column, columns))
            return {
                name: ["_".join(cells[index].partition(".")[0] for index in indices) for _, cells in rows]
                for name, rows in sheet.rows.items()
            }
    return {}


def _locate_cell(columns: list[_Column], index: int) -> tuple[_Column, int]:
    """Convert an index into the concatenated `columns` to a column and an index within it."""
    for column in columns:
        if index < len(column.cells):
            break
        index -= len(column.cells)
    return column, index


def _decode_captions(cell: str) -> str:
    if cell.startswith(("[", "{")):
        with suppress(ValueError):  # a caption may look like a literal
            if (captions := decode_literal(cell)) is not None:
                return "\n".join(captions)
    return cell
