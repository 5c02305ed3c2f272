"""Parse numbers as spreadsheets format them. The decimal mark is inferred once per column."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from typing import NoReturn

from footage.catalog.literals import decode_literal
from footage.errors import InputError

_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\u2013", "\u2014"})
_ASCII_FORMS = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | {0x2212: ord("-")}  # full width, minus
_IGNORED_SPACES = re.compile(r"(?<=\d)(?:[^\S\n]|['\u2019])(?=\d{3}(?!\d))|(?<!\d)\s|\s(?!\d)")
_CURRENCY = re.compile(
    r"[A-Z]{0,2}\$|[£¥₹₩€₽₺₪฿₫₱₴円元]|kr\.?|zł|Kč|USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|INR|BRL|SEK|NOK|DKK|PLN"
)
_DURATION = re.compile(
    r"(?:(\d+)days?,?)?(?:(\d+):)?(\d+):([0-5]\d(?:[.,]\d+)?)"
    r"|P(?=.*\d)(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?"  # ISO 8601
)
_SECONDS_PER_UNIT = (86_400, 3600, 60, 1) * 2  # for each group of _DURATION


def _compile_number_pattern(decimal_mark: str, thousands_mark: str) -> re.Pattern[str]:
    lakhs = rf"[1-9]\d?([{thousands_mark}]\d\d)+,\d{{3}}"
    groups = rf"[1-9]\d{{0,2}}([{thousands_mark}]\d{{3}})+|{lakhs}"
    return re.compile(rf"[-+]?((\d+|{groups})([{decimal_mark}]\d*)?|[{decimal_mark}]\d+)([eE][-+]?\d+)?%?")


_POINT_NUMBER = _compile_number_pattern(".", ",")
_COMMA_NUMBER = _compile_number_pattern(",", ".")


def parse_numbers(
    cells: Sequence[str], describe_cell: Callable[[int], str], delimiter: str = ""
) -> list[float]:
    """Return the value of each cell: NaN if it is empty, and seconds if it is a duration.

    Args:
        describe_cell: Returns the table, row and column of a cell index, for error messages.
        delimiter: The CSV delimiter, if any. It can make a column ambiguous, but never changes a value.

    Raises:
        InputError: A cell is not a number, or the column is ambiguous or mixes formats.
    """

    def reject_cell(cell: str, cause: str, fix: str = "Correct the cell, or empty it.") -> NoReturn:
        raise InputError(f"{describe_cell(cells.index(cell))}: {cell!r} {cause}. {fix}")

    texts = {cell: cell for cell in cells if cell.casefold() not in _MISSING}
    currency = ""
    for cell in [cell for cell in texts if not _POINT_NUMBER.fullmatch(cell)]:
        try:
            items = decode_literal(cell)
        except ValueError as error:
            reject_cell(cell, str(error))
        text = (cell if items is None else "\n".join(items)).translate(_ASCII_FORMS)
        if symbol := _CURRENCY.search(text):
            if (currency := currency or symbol[0]) != symbol[0]:
                reject_cell(cell, f"is not in {currency}, as earlier rows are", "Convert to one currency.")
            text = text.replace(currency, "", 1)
        text = _IGNORED_SPACES.sub("", text)
        is_accounting_negative = text[:1] + text[-1:] == "()" or text.endswith("-")
        texts[cell] = "-" + text.removesuffix("-").strip("()") if is_accounting_negative else text
        if items == []:
            del texts[cell]

    if any(":" in text or text.startswith("P") for text in texts.values()):
        values = _parse_durations(texts, reject_cell)
    else:
        decimal_mark = _infer_decimal_mark(texts, currency, delimiter, reject_cell)
        marks = str.maketrans({",": ".", ".": None} if decimal_mark == "," else {",": None})
        values = {
            cell: float(text.rstrip("%").translate(marks)) / (100 if text.endswith("%") else 1)
            for cell, text in texts.items()
        }
    for cell, value in values.items():
        if math.isinf(value):
            reject_cell(cell, "is too large")
    return [values.get(cell, math.nan) for cell in cells]


def _parse_durations(texts: dict[str, str], reject_cell: Callable[..., NoReturn]) -> dict[str, float]:
    """Return seconds by cell. Two fields are minutes and seconds."""
    matches = {cell: _DURATION.fullmatch("0:00" if text == "0" else text) for cell, text in texts.items()}
    seconds = {}
    for cell, match in sorted(matches.items(), key=lambda item: bool(_POINT_NUMBER.fullmatch(item[0]))):
        if match is None:
            if _POINT_NUMBER.fullmatch(cell):
                reject_cell(cell, "has no unit, in a column of durations", "Write it as H:MM:SS.")
            reject_cell(cell, "is not a number")
        fields = (float(field.replace(",", ".")) for field in match.groups("0"))
        seconds[cell] = math.sumprod(fields, _SECONDS_PER_UNIT)
    return seconds


def _infer_decimal_mark(
    texts: dict[str, str], currency: str, delimiter: str, reject_cell: Callable[..., NoReturn]
) -> str:
    """Return "." or ",": the mark with which all `texts` are valid numbers."""
    not_point = [cell for cell, text in texts.items() if not _POINT_NUMBER.fullmatch(text)]
    not_comma = (cell for cell, text in texts.items() if not _COMMA_NUMBER.fullmatch(text))
    if not not_point and any(not_comma):
        return "."
    if not_point:
        if conflicts := list(not_comma):
            for cell in filter(set(conflicts).__contains__, not_point):
                reject_cell(cell, "is not a number")
            minority = min(not_point, conflicts, key=len)
            reject_cell(minority[0], "has another decimal mark than the rest of its column")
        return ","
    marked = {cell: text for cell, text in texts.items() if "." in text or "," in text}
    if not marked:
        return "."
    marks = {cell: "," if "," in text else "." for cell, text in marked.items()}
    first_cell, mark = next(iter(marks.items()))
    integers = [abs(float(text.rstrip("%"))) for cell, text in texts.items() if cell not in marked]
    is_thousands = _is_thousands_mark(mark, marked.values(), max(integers, default=0), currency, delimiter)
    if is_thousands is None or len(set(marks.values())) > 1:
        cause = f"has a {'comma' if mark == ',' else 'point'} that may mark decimals or thousands"
        reject_cell(first_cell, cause, "Remove thousands separators, or format the column with 4 decimals.")
    return {",": ".", ".": ","}[mark] if is_thousands else mark


def _is_thousands_mark(
    mark: str, texts: Collection[str], max_integer: float, currency: str, delimiter: str
) -> bool | None:
    """Classify a `mark` that has three digits after it in all `texts`. Return None if it is ambiguous.

    A decimal format either pads every number or strips trailing zeros. Unmarked integers below 1000 beside
    a trailing zero, as in 850 and 1.150, therefore indicate thousands.
    """
    has_hundreds = 100 < max_integer < 1000
    has_padding = 0 < max_integer < 1000 and any(text.endswith("0") for text in texts)
    if has_hundreds and has_padding:
        return True
    if delimiter == ";":
        return None
    if mark == ",":
        return has_hundreds or has_padding or currency in tuple("$£¥₹₩") or None
    return None if currency or (delimiter and has_hundreds) else False
