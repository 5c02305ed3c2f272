"""Tables as analytics, annotation and survey tools export them."""

import csv
import json
from datetime import time, timedelta

import numpy as np
import openpyxl
import pytest

from footage.catalog.sources import read_source
from footage.errors import InputError


@pytest.fixture
def read_rows(tmp_path):
    def write_and_read(rows, delimiter=",", **options):
        with (tmp_path / "catalog.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=delimiter).writerows(rows)
        return read_source(tmp_path / "catalog.csv", **options)

    return write_and_read


@pytest.fixture
def read_cells(read_rows):
    return lambda cells, delimiter=",": read_rows([["video", "value"], *enumerate(cells)], delimiter)


@pytest.mark.parametrize(("key", "expected_ids"), [("Content", ["a", "total", "b"]), ("Title", list("ATB"))])
def test_summary_rows_are_skipped_at_any_position(read_rows, key, expected_ids):
    rows = [["Content", "Title", "Views"], ["Total", "", 6], ["a", "A", 1], ["total", "T", 2]]
    rows += [["Subtotal", "", 3], ["b", "B", 3], ["Average", "", 2], ["Showing top 500 results"]]
    catalog = read_rows(rows, video=key)
    assert (catalog.ids, catalog.read_numbers("views").tolist()) == (expected_ids, [1, 2, 3])


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        (["0:00:40", "1:02:03.5", "4:05", "0", ""], ",", [40, 3723.5, 245, 0, np.nan]),
        (["PT1M30S", "P1DT1H", "0 days 00:01:52"], ",", [90, 90_000, 112]),
        (["850", "1.000", "1.150"], ";", [850, 1000, 1150]),
        (["850", "1.000", "1.150"], ",", [850, 1000, 1150]),
        (["850", "1,000", "1,150"], ";", [850, 1000, 1150]),
        (["42", "1,204", "15,300"], ",", [42, 1204, 15_300]),
        (["1,234", "1,23,456", "1,234,567"], ",", [1234, 123_456, 1_234_567]),
        (["1\u202f234,5", "12 %", "1'000"], ";", [1234.5, 0.12, 1000]),
        (["0", "1.250", "3.456", "100"], ",", [0, 1.25, 3.456, 100]),
        (["$400.00", "$1,150.00", "-$5", "($7.50)", "$ (2)"], ",", [400, 1150, -5, -7.5, -2]),
        (["(3.75)", "3.75-", "\uff10\uff0e\uff15", "\u22121"], ",", [-3.75, -3.75, 0.5, -1]),
        (["$1,234", "$2,345"], ",", [1234, 2345]),
        (["1.234,50 €", "7 €"], ";", [1234.5, 7]),
        (['[{"rating": 3}]', "[{'number': 2.5}]", "[]"], ",", [3, 2.5, np.nan]),
    ],
)
def test_number_formats(read_cells, cells, delimiter, expected):
    np.testing.assert_array_equal(read_cells(cells, delimiter).read_numbers("value"), expected)


@pytest.mark.parametrize(
    ("cells", "delimiter", "message"),
    [
        (["1.234", "12.345"], ";", "row 2.*'1.234' has a point that may mark decimals or thousands"),
        (["987", "1.234"], ",", "row 3.*may mark decimals or thousands"),
        (["850", "1,000", "1.150"], ",", "may mark decimals or thousands"),
        (["1.234 €", "2.345 €"], ",", "may mark decimals or thousands"),
        (["$5", "€5"], ",", r"row 3.*'€5' is not in \$"),
        (["45", "1:30"], ",", "row 2.*'45' has no unit"),
        (["45", "Pending"], ",", "row 3.*'Pending' is not a number"),
        (["1", "3 4"], ",", "row 3.*is not a number"),
        (['[{"rating": 3}, {"rating": 400}]'], ",", "row 2.*is not a number"),
    ],
)
def test_ambiguous_numbers_are_rejected(read_cells, cells, delimiter, message):
    with pytest.raises(InputError, match=message):
        read_cells(cells, delimiter).read_numbers("value")


def test_workbook_durations_and_survey_header(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["ResponseId", "video", "Q1"])
    workbook.active.append(["Response ID", "Which video?", "How long?"])
    workbook.active.append(["R_1", "a", time(0, 1, 52)])
    workbook.active.append(["R_2", "b", timedelta(hours=25)])
    workbook.save(tmp_path / "survey.xlsx")
    assert read_source(tmp_path / "survey.xlsx").read_numbers("Q1").tolist() == [112, 90_000]


@pytest.mark.parametrize(
    "cell",
    [
        '{"choices": ["Indoor", "News, Politics"]}',
        "['Indoor', 'News, Politics']",
        "('Indoor', 'News, Politics')",
        "['Indoor' 'News, Politics']",
        "[np.str_('Indoor'), np.str_('News, Politics')]",
        "[{'id': 1, 'name': 'Indoor'}, {'id': 2, 'name': 'News, Politics'}]",
    ],
)
def test_list_literals_are_classes(read_cells, cell):
    labels = read_cells([cell, "News, Politics", "[]", "[Indoor, News]"]).read_labels("value")
    assert labels == [("Indoor", "News, Politics"), ("News, Politics",), (), ("Indoor", "News")]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ('{"choices": ["Indoor", "Peo', "not a valid JSON"),
        ('[{"start": 1, "end": 2, "labels": ["a"]}]', "time range"),
        ('{"Indoor": true}', "exactly one of the keys"),
    ],
)
def test_other_literals_are_rejected(read_cells, cell, message):
    with pytest.raises(InputError, match=f"row 3.*{message}"):
        read_cells(["a", cell]).read_labels("value")


def test_typographic_variants_are_one_class(read_cells):
    assert set(read_cells(["Kid's", "kid\u2019s", "Kid's\u200b"]).read_labels("value")) == {("Kid's",)}


def test_caption_lists_are_several_captions(read_cells):
    assert read_cells(["['one', 'two']", "[music] ['x"]).read_texts("value") == ["one\ntwo", "[music] ['x"]


def test_json_array_of_objects(tmp_path):
    records = [{"video": "a", "choice": {"choices": ["x", "y"]}, "rating": [{"rating": 4}]}, {"video": "b"}]
    (tmp_path / "export.json").write_text(json.dumps(records, indent=2))
    catalog = read_source(tmp_path / "export.json")
    assert (catalog.read_labels("choice"), catalog.read_numbers("rating")[0]) == ([("x", "y"), ()], 4)


def test_survey_with_three_header_rows_and_a_row_per_response(read_rows):
    rows = [
        ["StartDate", "Duration (in seconds)", "ResponseId", "video", "Q1"],
        ["Start Date", "Duration (in seconds)", "Response ID", "video", "How much did you like it?"],
        [json.dumps({"ImportId": name}) for name in "abcde"],
        ["2026-01-01 10:00", 30, "R_1", "a", 1],
        ["2026-01-02 10:00", 40, "R_2", "a", 4],
        ["2026-01-02 10:00", 50, "R_3", "a", ""],
        ["2026-01-03 10:00", 60, "R_4", "b", 7],
    ]
    catalog = read_rows(rows)
    assert (catalog.ids, catalog.read_numbers("Q1").tolist()) == (["a", "b"], [2.5, 7])


def test_legacy_survey_header(read_rows):
    rows = [["ResponseID", "video"], ["ResponseID", "Which?"], ["{'ImportId': 'id'}", "{'ImportId': 'QID1'}"]]
    assert read_rows([*rows, ["R_1", "a"]]).ids == ["a"]


def test_anonymous_raters_are_averaged_but_labels_must_agree(read_rows):
    rows = [["a", 1, "x"], ["b", 2, "x"], ["a", 1, "y"], ["a", 4, "x"], ["b", 3, "x"], ["c", 5, "x"]]
    catalog = read_rows([["video", "score", "genre"], *rows])
    assert catalog.read_numbers("score").tolist() == [2, 2.5, 5]
    with pytest.raises(InputError, match="a has 'y' here and 'x' in row 2"):
        catalog.read_labels("genre")


@pytest.mark.parametrize(
    ("column", "cells", "message"),
    [
        ("start", [0, 2], "'1' for '0' in row 2, and '2' for '2' in row 3"),
        ("endTime", ["0:10", "0:20"], "a value for each 'endTime'"),
        ("Date", ["2026-01-01", "2026-01-02"], "a value for each 'Date'"),
        ("label", ["cat", "dog"], "a value for each 'label'"),
    ],
)
def test_rows_that_are_not_raters_are_not_averaged(read_rows, column, cells, message):
    rows = [[video, score, cell] for video in "ab" for score, cell in enumerate(cells, 1)]
    with pytest.raises(InputError, match=message):
        read_rows([["video", "score", column], *rows]).read_numbers("score")


@pytest.mark.parametrize(
    "rows",
    [
        [["video", "score"], ["a", 1], ["a", 2], ["b", 1], ["b", 2], ["c", 1], ["d", 1], ["e", 1]],
        [["video", "score", "rater"], ["a", 1, "p"], ["a", 2, "p"], ["a", 3, "q"]],
    ],
)
def test_accidental_duplicates_are_conflicts(read_rows, rows):
    with pytest.raises(InputError, match="a has '2' here and '1' in row 2"):
        read_rows(rows).read_numbers("score")
