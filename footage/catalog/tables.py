"""Read CSV, Excel, JSON and Parquet tables as cells of text, and write CSV that is safe in a spreadsheet."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from footage.catalog.workbooks import UNCALCULATED, Worksheet, read_workbook
from footage.errors import InputError, suggest_choice
from footage.io.media import is_media
from footage.io.storage import Location

_XLSX_SUFFIXES = (".xlsx", ".xlsm", ".xltx", ".xltm")
_REJECTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".parquet", *_JSON_SUFFIXES, *_XLSX_SUFFIXES, *_REJECTED_SUFFIXES}
MAX_TABLE_BYTES = 2**31
_MAX_HEADER_ROW = 50  # titles and notes may precede the header
_TOTAL = re.compile(
    r"(grand |sub-?)?totals?( général| general| geral)?:?|totale|totaal|totalt|gesamt(ergebnis)?|insgesamt"
    r"|summe|итого|всего|合計|合计|总计|總計|합계|showing top \d+ results|`{3}",
    re.IGNORECASE,
)
_SUMMARY = re.compile(rf"{_TOTAL.pattern}|(sum|average|mean):?", re.IGNORECASE)
_SUBTOTAL = re.compile(r".+ (Total|Average|Count)")  # as Excel titles the rows of a group
_QUALTRICS_IMPORT_ID = re.compile(r"\{.ImportId")  # legacy exports use single quotes
_FORMULA_ERRORS = {error: f"gives {error} Correct it." for error in ("#REF!", "#VALUE!", "#NAME?", "#DIV/0!")}
_FORMULA_ERRORS[UNCALCULATED] = "has no stored value. Open the file in a spreadsheet program, and save it."
_DELIMITERS = ",;\t|"
_FORMULA_START = r"'*[-=+@\t\r]"  # text that looks escaped is escaped again, so that it round-trips
_SIGNED_NUMBER = r"^[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"

type Row = tuple[int, list[str]]  # the row's number as an editor shows it, and its cells

csv.field_size_limit(2**24)  # for long texts, such as plot summaries


@dataclass(frozen=True)
class Table:
    """Named columns of stripped text."""

    name: str  # for messages
    header: list[str]
    rows: list[Row]
    key: str = "video"  # the column of video names
    delimiter: str = ""  # empty unless it was read from delimited text

    def find_column(self, column: str) -> int:
        """Return the index of `column`, ignoring case and spacing.

        Raises InputError if it is absent or duplicated, or if one of its formulas has no valid value.
        """
        normalized = _normalize_name(column)
        indices = [i for i, name in enumerate(self.header) if _normalize_name(name) == normalized]
        if not indices:
            raise InputError(f"{self.name} has no column {column!r}. {suggest_choice(column, self.header)}")
        if len(indices) > 1:
            raise InputError(f"{self.name} has {len(indices)} columns named {column!r}. Rename all but one.")
        for number, cells in self.rows:
            if (cell := cells[indices[0]]) in _FORMULA_ERRORS:
                cause = _FORMULA_ERRORS[cell]
                raise InputError(f"{self.name}, row {number}, column {column!r}: its formula {cause}")
        return indices[0]

    def has_column(self, column: str) -> bool:
        return _normalize_name(column) in map(_normalize_name, self.header)

    def is_key(self, column: str) -> bool:
        return _normalize_name(column) == _normalize_name(self.key)


def read_table(file: Location, *, key: str, sheet: str | None = None) -> Table:
    """Read the table whose header has the column `key`."""
    info = file.get_info()
    if not info.is_file:
        raise InputError(f"There is no file {file}. Check the path.")
    if info.size > MAX_TABLE_BYTES:
        raise InputError(f"{file} is over the limit of 2 GiB for a table. Split it, or drop columns.")
    if file.suffix in _REJECTED_SUFFIXES:
        raise InputError(f"{file} is in a format that reelray does not read. Save it as xlsx or 'CSV UTF-8'.")
    data = file.read_bytes()
    delimiter = ""
    try:
        if file.suffix == ".parquet":
            rows = _convert_records(pq.read_table(pa.BufferReader(data)).to_pylist())
        elif file.suffix in _XLSX_SUFFIXES:
            rows = _parse_workbook(data, sheet, key)
        elif file.suffix in _JSON_SUFFIXES:
            rows = _parse_json(data.decode("utf-8-sig"))
        else:
            rows, delimiter = _parse_text(data.decode("utf-8-sig"), key, headerless=file.suffix == ".txt")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file}, row {line}: the text is not UTF-8. Save it as 'CSV UTF-8'.") from error
    except (ValueError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {file}: {error}") from error
    return _build_table(str(file), rows, key, delimiter)


def encode_csv(table: pa.Table) -> bytes:
    """Encode `table` as CSV, escaping text that a spreadsheet would evaluate. `read_table` unescapes it."""
    import pyarrow.compute as pc
    import pyarrow.csv

    def escape_formulas(cells: Any) -> Any:
        if cells.type not in (pa.string(), pa.large_string()):
            return cells
        is_number = pc.match_substring_regex(cells, _SIGNED_NUMBER)
        return pc.if_else(is_number, cells, pc.replace_substring_regex(cells, f"^{_FORMULA_START}", r"'\0"))

    header = escape_formulas(pa.array(table.column_names)).to_pylist()
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(list(map(escape_formulas, table.columns)), header), sink)
    return sink.getvalue().to_pybytes()


def _unescape_formula(cell: str) -> str:
    return cell[1:].strip() if cell.startswith("'") and re.match(_FORMULA_START, cell) else cell


def _normalize_name(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def _find_header(rows: Iterable[Row], key: str) -> int | None:
    """Return the index of the widest leading row that contains `key`; a title row may contain it too."""
    candidates = [
        (-sum(map(bool, cells)), index)
        for index, (_, cells) in enumerate(islice(rows, _MAX_HEADER_ROW))
        if _normalize_name(key) in map(_normalize_name, cells)
    ]
    return min(candidates)[1] if candidates else None


def _build_table(name: str, rows: list[Row], key: str, delimiter: str) -> Table:
    """Find the header among `rows`, and keep the data rows below it."""
    rows = [row for row in rows if any(row[1])]
    if not rows:
        raise InputError(f"{name} is empty. It needs a header with a {key!r} column, and a row per video.")
    header_index = _find_header(rows, key)
    if header_index is None:
        widest = max((cells for _, cells in rows[:_MAX_HEADER_ROW]), key=lambda cells: sum(map(bool, cells)))
        hint = suggest_choice(key, widest)
        raise InputError(f"{name} has no column {key!r}; name the column of videos with --video. {hint}")
    header = rows[header_index][1]
    width = max(index for index, cell in enumerate(header) if cell) + 1
    key_index = list(map(_normalize_name, header)).index(_normalize_name(key))
    first_index = header_index + 1
    for index, (_, cells) in enumerate(rows[first_index : first_index + 2], first_index):
        # Qualtrics adds a row of question texts and, in CSV, a row of import ids.
        if "Response ID" in cells or any(map(_QUALTRICS_IMPORT_ID.match, cells)):
            first_index = index + 1
    body: list[Row] = []
    for number, cells in rows[first_index:]:
        video_name = cells[key_index] if key_index < len(cells) else ""
        if video_name:  # between other rows, "total" or "Mean" may be a video
            is_summary = not (body and video_name.islower()) and _TOTAL.fullmatch(video_name)
        else:
            title = next(filter(None, cells))
            is_summary = _SUMMARY.fullmatch(title) or _SUBTOTAL.fullmatch(title)
        if is_summary or cells == header:
            continue
        if any(cells[len(header) :]):
            raise InputError(
                f"{name}, row {number}: {len(cells)} cells under {len(header)} columns. "
                "Put double quotes around text that holds the separator."
            )
        body.append((number, cells if len(cells) == width else (cells + [""] * width)[:width]))
    while body and _SUMMARY.fullmatch(body[-1][1][key_index]):
        body.pop()
    return Table(name, header[:width], body, key, delimiter)


def _parse_text(text: str, key: str, *, headerless: bool) -> tuple[list[Row], str]:
    """Return the rows of delimited text and its delimiter. With `headerless`, the header is optional."""

    def parse_rows(delimiter: str, *, strict: bool) -> Iterable[Row]:
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
        number = 0
        try:
            for number, cells in enumerate(reader, 1):
                yield number, [_unescape_formula(cell.strip()) for cell in cells]
        except csv.Error as error:
            raise ValueError(
                f"row {number + 1} has a stray double quote ({error}). Close it, or write it twice."
            ) from error

    def score_delimiter(delimiter: str) -> tuple[bool, int]:
        leading_rows = list(islice(parse_rows(delimiter, strict=False), _MAX_HEADER_ROW))
        header_index = _find_header(leading_rows, key)
        return header_index is not None, len(leading_rows[header_index or 0][1]) if leading_rows else 0

    delimiter = max(_DELIMITERS, key=score_delimiter)
    if headerless and not score_delimiter(delimiter)[0]:
        return _parse_headerless(text, key), ""
    return list(parse_rows(delimiter, strict=True)), delimiter


def _parse_headerless(text: str, key: str) -> list[Row]:
    """Parse a list of ids, `id class` lines, or MediaEval's captions (id, tab, hyphen-joined words)."""
    if "\t" not in text and (class_rows := _parse_class_lines(text, key)):
        return class_rows
    rows: list[Row] = [(0, [key, "caption"] if "\t" in text else [key])]
    for number, line in enumerate(text.splitlines(), 1):
        video, _, words = line.partition("\t")
        rows.append((number, [video.strip(' "'), words.replace("-", " ").strip(' "')]))
    return rows


def _parse_class_lines(text: str, key: str) -> list[Row]:
    """Parse `id class` lines. Return [] unless the ids are file names, or unique with repeating classes."""
    lines = {number: line.strip().rsplit(maxsplit=1) for number, line in enumerate(text.splitlines(), 1)}
    pairs = [cells for cells in lines.values() if cells]
    if not pairs or any(len(cells) < 2 or is_media(cells[1]) for cells in pairs):
        return []
    videos, classes = map(set, zip(*pairs, strict=True))
    has_classes = all(map(is_media, videos)) or (len(videos) == len(pairs) > len(classes))
    return [(0, [key, "class"]), *lines.items()] if has_classes else []


def _parse_json(text: str) -> list[Row]:
    """Parse an array of objects, or JSON Lines."""
    is_array = text.lstrip().startswith("[")
    items: list[Any] = json.loads(text) if is_array else text.split("\n")
    records = []
    for number, item in enumerate(items, 1):
        try:
            records.append({**(item if is_array else json.loads(item.strip() or "{}"))})
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"row {number} is not a JSON object. Write one object per line, or an array of objects."
            ) from error
    return _convert_records(records)


def _convert_records(records: list[dict[str, Any]]) -> list[Row]:
    header = list(dict.fromkeys(name for record in records for name in record))
    rows = ([_format_cell(record.get(name)) for name in header] for record in records)
    return list(enumerate([header, *rows]))


def _parse_workbook(data: bytes, sheet_name: str | None, key: str) -> list[Row]:
    def format_rows(sheet: Worksheet) -> Iterator[Row]:
        return ((number, list(map(_format_cell, row))) for number, row in enumerate(sheet.rows, 1))

    sheets = {sheet.title: sheet for sheet in read_workbook(data)}
    if sheet_name is not None and sheet_name not in sheets:
        raise ValueError(f"it has no sheet {sheet_name!r}. {suggest_choice(sheet_name, sheets)}")
    titles = [sheet_name] if sheet_name else list(sheets)
    headers = {title: _find_header(format_rows(sheets[title]), key) for title in titles}
    catalogs = [title for title, index in headers.items() if index is not None]
    if len(catalogs) > 1:
        raise ValueError(f"the sheets {', '.join(catalogs)} all list videos. Choose one with --sheet.")
    sheet = sheets[(catalogs or titles)[0]]
    sheet.fill_merged_cells(below_row=(headers[sheet.title] or 0) + 1)
    return list(format_rows(sheet))


def _format_cell(value: Any) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
        return "\n".join(map(_format_cell, value))
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip()


def encode_dataframe(frame: Any, suffix: str) -> bytes:
    """Encode the pandas DataFrame `frame` as Parquet if `suffix` is ".parquet", and otherwise as CSV."""
    if suffix == ".parquet":
        return bytes(frame.to_parquet(index=False))
    return encode_csv(pa.Table.from_pandas(frame, preserve_index=False))
