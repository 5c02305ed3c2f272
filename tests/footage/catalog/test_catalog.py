"""A catalog in any dialect reads like a clean one, or fails with an error that gives the row and the fix."""

import csv
import io
import json
import random

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from footage.catalog.sources import read_source
from footage.catalog.tables import encode_csv
from footage.errors import InputError
from footage.io.storage import Location

HEADER = ["video", "title", "genre", "score"]
ROWS = [
    ["a/007.mp4", "NA", "Drama|Comedy", 0.5],
    ["0042", 'Say "hi"; then, go', "Drama", 1234.25],
    ["é.mp4", "", "", None],
]
EXPECTED = (
    ["a/007.mp4", "0042", "é.mp4"],
    ["NA", 'Say "hi"; then, go', ""],
    [("Comedy", "Drama"), ("Drama",), ()],
    [0.5, 1234.25, -1],
)


def format_csv(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue()


def read_columns(path, **options):
    catalog = read_source(path, **options)
    numbers = np.nan_to_num(catalog.read_numbers("score"), nan=-1).tolist()
    return catalog.ids, catalog.read_texts("title"), catalog.read_labels("genre"), numbers


def write_table(tmp_path, content, name="catalog.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


DIALECTS = {
    "clean": format_csv([HEADER, *ROWS], lineterminator="\n"),
    "bom and crlf": "\ufeff" + format_csv([HEADER, *ROWS]),
    "tabs": format_csv([HEADER, *ROWS], delimiter="\t"),
    "decimal commas": format_csv([HEADER, *ROWS], delimiter=";")
    .replace("0.5", "0,5")
    .replace("1234.25", "1.234,25"),
    "thousands": format_csv([HEADER, *ROWS]).replace("1234.25", '"1,234.25"').replace("0.5", "50%"),
    "title and empty rows": format_csv(
        [["Video", "", "", ""], ["Exported today"], [], HEADER, ROWS[0], [""] * 4, *ROWS[1:]]
    ),
    "header case and spaces": format_csv([[" Video ", "TITLE", "Genre ", " score"], *ROWS]),
    "no-break spaces": format_csv([HEADER, *ROWS]).replace("then, go", "then,\xa0go"),
    "backslashes": format_csv([HEADER, *ROWS]).replace("a/", "a\\"),
    "excel's hint": "sep=;\r\n" + format_csv([HEADER, *ROWS], delimiter=";"),
    "trailing separators": format_csv([[*row, "", ""] for row in (HEADER, *ROWS)]),
    "label spellings": format_csv([HEADER, *ROWS])
    .replace("Drama|Comedy", "Drama ; Comedy")
    .replace(",Drama,", ",drama,"),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_csv_dialects_give_the_same_columns(tmp_path, dialect):
    assert read_columns(write_table(tmp_path, DIALECTS[dialect])) == EXPECTED


def test_parquet_jsonl_and_xlsx_give_the_same_columns(tmp_path):
    pd.DataFrame(ROWS, columns=HEADER).to_parquet(tmp_path / "a.parquet")
    lines = "\n".join(json.dumps(dict(zip(HEADER, row, strict=True))) for row in ROWS)
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on this file"])
    sheet = workbook.create_sheet("Films")
    for row in (["My films"], [], HEADER, *ROWS):
        sheet.append(row)
    workbook.save(tmp_path / "a.xlsx")
    jsonl_file = write_table(tmp_path, lines + "\n\n", "a.jsonl")
    for path in (tmp_path / "a.parquet", jsonl_file, tmp_path / "a.xlsx"):
        assert read_columns(path) == EXPECTED
    workbook.create_sheet("More").append(HEADER)
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="Films, More all list videos"):
        read_source(tmp_path / "a.xlsx")
    assert read_columns(tmp_path / "a.xlsx", sheet="Films") == EXPECTED


@pytest.mark.parametrize("seed", range(30))
def test_random_text_round_trips_in_random_dialects(tmp_path, seed):
    rng = random.Random(seed)
    titles = ["x" + "".join(rng.choices('ab ,;|\t"\n=é日', k=rng.randrange(12))) + "y" for _ in range(6)]
    dialect = {"delimiter": rng.choice(",;\t"), "quoting": rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])}
    content = format_csv([["title", "video"], *zip(titles, range(6), strict=True)], **dialect)
    assert read_source(write_table(tmp_path, content)).read_texts("title") == titles


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("video,scor\na,1", r"no column 'score'. Did you mean 'scor'\?"),
        ("vidoe,score\na,1", r"no column 'video'.*Did you mean 'vidoe'\?"),
        ("video,score\na,1\nb,high", r"catalog.csv, row 3, column 'score': 'high' is not a number"),
        (
            'video,score\na,"1,234"',
            r"row 2, column 'score': '1,234' has a comma that may mark decimals or thousands",
        ),
        ("video;score\na;0.5\nb;0,5\nc;0.25", r"row 3.*another decimal mark"),
        ("video,score\na,1\na,2", r"row 3.*a has '2' here and '1' in row 2"),
        ("video,score\na,0,5", r"row 2: 3 cells under 2 columns"),
        ('video,score\na,"1\nb,2', r"row 2 has a stray double quote"),
        ("video,score\n,1", r"row 2: column 'video' is empty"),
        ("video,score,Score\na,1,2", r"2 columns named 'score'"),
        ("video,score\na,1\né,2".encode("cp1252"), r"row 3: the text is not UTF-8"),
        ("", r"is empty"),
    ],
)
def test_invalid_table_error_gives_the_row_and_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_source(write_table(tmp_path, content)).read_numbers("score")


def test_several_rows_are_several_captions(tmp_path):
    catalog = read_source(write_table(tmp_path, "video,text,genre\na,one,x\nb,two,y\na,three,\na,one,x"))
    assert (catalog.ids, catalog.read_texts("text")) == (["a", "b"], ["one\nthree", "two"])
    assert catalog.read_labels("genre") == [("x",), ("y",)]


def test_paths_and_uris_are_resolved(tmp_path):
    path = write_table(tmp_path, "video\n../a.mp4\n/b.mp4\nfile:///c%20d.mp4\ns3://bucket/e f.mp4")
    expected = [f"{tmp_path.parent}/a.mp4", "/b.mp4", "/c d.mp4", "s3://bucket/e f.mp4"]
    assert list(map(str, read_source(path).locations)) == expected


def test_file_names_and_stems_are_located_in_a_directory(tmp_path):
    for name in ("x/007.mp4", "b.mkv", "x/c.mp4", "y/c.mp4"):
        Location.from_path(tmp_path / "films" / name).write_bytes(b"")
    directory = Location.from_path(tmp_path / "films")
    catalog = read_source(write_table(tmp_path, "video\n007\nb.mkv\ny/c\nabsent")).locate_videos(directory)
    assert catalog.locations == [directory / name for name in ("x/007.mp4", "b.mkv", "y/c.mp4", "absent")]
    with pytest.raises(InputError, match=r"row 2: 'c' may mean x/c.mp4 or y/c.mp4"):
        read_source(write_table(tmp_path, "video\nc")).locate_videos(directory)


def test_tables_join_by_id_or_stem(tmp_path):
    captions = write_table(tmp_path, "video1.webm\ta-red-car\r\nvideo9.webm\tunused\r\n", "captions.txt")
    scores = write_table(tmp_path, "score;video\n0,5;video2\n", "scores.csv")
    path = write_table(tmp_path, "video\nin/video1.webm\nin/video2.webm")
    catalog = read_source(path).join_tables([captions, scores])
    assert catalog.read_texts("caption") == ["a red car", ""]
    np.testing.assert_array_equal(catalog.read_numbers("score"), [np.nan, 0.5])


def test_quoted_caption_file_is_parsed(tmp_path):
    catalog = read_source(write_table(tmp_path, '"video1.webm"\t"a-red-car"\n', "captions.txt"))
    assert (catalog.ids, catalog.read_texts("caption")) == (["video1.webm"], ["a red car"])


def test_formula_like_text_is_escaped():
    encoded = encode_csv(pa.table({"=a": ["@x", "-y", 'a "b",\n=c'], "b": [-1.5, None, 2]})).decode()
    assert list(csv.reader(io.StringIO(encoded))) == [
        ["'=a", "b"],
        ["'@x", "-1.5"],
        ["'-y", ""],
        ['a "b",\n=c', "2"],
    ]


@pytest.mark.parametrize("seed", range(10))
def test_encoded_csv_round_trips_and_leaves_numbers_unescaped(tmp_path, seed):
    rng = random.Random(seed)
    cells = [rng.choice(["", "'", "''"]) + "".join(rng.choices("-+=@'1a.", k=3)) + f"{i}x" for i in range(20)]
    numbers = ["-1", "+2", "-0.5", "-1e3"] * 5
    encoded = encode_csv(pa.table({"video": cells, "number": numbers}))
    rows = list(csv.reader(io.StringIO(encoded.decode())))[1:]
    assert not any(row[0].startswith(tuple("-+=@")) for row in rows)
    assert [row[1] for row in rows] == numbers
    assert read_source(write_table(tmp_path, encoded)).ids == cells
