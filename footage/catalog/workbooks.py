"""Read the cell values and merged ranges of an Excel workbook."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

UNCALCULATED = "#UNCALCULATED!"  # replaces a formula that has no cached value
_FORMULA = re.compile(rb"<(\w+:)?f[ >]")


class Worksheet(NamedTuple):
    title: str
    rows: list[list[Any]]
    merged: list[tuple[int, int, int, int]]  # first column, first row, last column and last row, from 1

    def fill_merged_cells(self, below_row: int) -> None:
        """Copy each merged range's value to all its cells, for the ranges that start below `below_row`."""
        for left, top, right, bottom in self.merged:
            if top > below_row:
                value = self.rows[top - 1][left - 1]
                for row in self.rows[top - 1 : bottom]:
                    row[left - 1 : right] = [value] * len(row[left - 1 : right])


def read_workbook(data: bytes) -> list[Worksheet]:
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = [archive.read(name) for name in archive.namelist() if "worksheets/" in name]
    if not parts:
        raise ValueError("it is a zip file, but no Excel workbook. Save it as xlsx or CSV.")
    has_merged = any(b"mergeCell" in part for part in parts)  # which read-only mode does not report
    workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=not has_merged, data_only=True)
    formulas = None
    if any(map(_FORMULA.search, parts)):
        formulas = openpyxl.load_workbook(io.BytesIO(data), read_only=True)

    sheets = []
    for sheet in workbook.worksheets:
        formula_rows = _iterate_rows(formulas[sheet.title]) if formulas else iter(())
        rows = [_read_values(row, next(formula_rows, ())) for row in _iterate_rows(sheet)]
        merged = [cell_range.bounds for cell_range in sheet.merged_cells] if has_merged else []
        sheets.append(Worksheet(sheet.title, rows, merged))
    return sheets


def _iterate_rows(sheet: Any) -> Iterator[Any]:
    if sheet.parent.read_only:
        sheet.reset_dimensions()  # some writers record the wrong size
    return iter(sheet.iter_rows(min_row=1, min_col=1))


def _read_values(row: Any, formula_row: Any) -> list[Any]:
    """Return the values of `row`. A formula that evaluated to empty text has the data type `str`."""
    values = [cell.value for cell in row]
    for column, (cell, formula) in enumerate(zip(row, formula_row, strict=False)):
        if formula.data_type == "f" and cell.value is None and cell.data_type != "str":
            values[column] = UNCALCULATED
    return values
