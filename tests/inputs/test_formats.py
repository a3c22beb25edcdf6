import csv
import datetime
import io
import json
import pickle
import re
import zipfile
from contextlib import suppress

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from interp.errors import InterpError
from interp.inputs import Column, limits, read_rows

COLUMNS = [Column("prompt"), Column("start", "integer", required=False), Column("p", "number")]
ROWS = [{"prompt": "a,\nb", "start": 3, "p": 0.5}, {"prompt": "007", "start": None, "p": 1.0}]
GRID = [list(ROWS[0]), *(list(row.values()) for row in ROWS)]
FRAME = pd.DataFrame(ROWS)
seeded = settings(
    derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck), database=None
)


def workbook(*sheets, edit=None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for i, rows in enumerate(sheets):
        sheet = book.create_sheet(f"S{i}")
        for row in rows:
            sheet.append(row)
    if edit:
        edit(sheet)
    book.save(out := io.BytesIO())
    return out.getvalue()


FILES = {
    "list.json": json.dumps(ROWS),
    "wrapped.json": json.dumps({"prompt": "about", "tags": ["x"], "trials": ROWS}),
    "lists.json": json.dumps(FRAME.to_dict("list")),
    **{f"{orient}.json": FRAME.to_json(orient=orient) for orient in ("columns", "index", "table")},
    "lines.jsonl": FRAME.to_json(orient="records", lines=True),
    "table.parquet": FRAME.to_parquet(),
    "table.xlsx": workbook([["Read me"]], [["Trials"], [], *GRID, []]),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_rows_under_any_name(write, name):
    assert read_rows(write(FILES[name], name), COLUMNS) == ROWS
    assert read_rows(str(write(FILES[name], "wrong.csv")), COLUMNS) == ROWS


def test_sources_in_memory():
    for source in (
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.set_index("prompt"),
        FRAME.to_dict("records"),
        iter(ROWS),
    ):
        rows = read_rows(source, COLUMNS, what="trials")
        assert rows == ROWS
        assert (type(rows[0]["start"]), rows[1].where) == (int, "the given trials, row 2")


@pytest.mark.parametrize(
    ("name", "where"),
    [
        ("list.json", "row 2"),
        ("lines.jsonl", "line 2"),
        ("table.parquet", "row 2"),
        ("table.xlsx", "sheet 'S1', row 5"),
    ],
)
def test_where_survives_a_second_reading(write, name, where):
    rows = read_rows(write(FILES[name], name), COLUMNS)
    assert rows[1].where == read_rows(rows, COLUMNS)[1].where == f"{name}, {where}"


def test_nested_values_become_plain_python(write):
    row = {"ids": [1, 2], "chat": [{"role": "user"}]}
    columns = [Column("ids", "any"), Column("chat", "any")]
    frame = pd.DataFrame([{**row, "ids": np.array([1, 2])}])
    for source in (frame, write(frame.to_parquet(), "t.parquet"), write(json.dumps(row), "one.json")):
        assert json.dumps(read_rows(source, columns)) == json.dumps([row])


def test_a_workbook_gives_what_its_cells_show(write):
    def edit(sheet):
        sheet["A2"].number_format = "000"
        sheet["A3"].number_format = sheet["B3"].number_format = "0%"
        sheet["A4"].number_format = "yyyy-mm-dd"
        sheet.merge_cells("C2:C3")

    grid = [
        ["prompt", "p", "start"],
        [7, 1, 4],
        [0.85, 0.85],
        [datetime.date(2024, 5, 3), 1],
        ["a_x000D_\nb", 1],
    ]
    rows = read_rows(write(workbook(grid, edit=edit), "t.xlsx"), COLUMNS)
    assert [row["prompt"] for row in rows] == ["007", "85%", "2024-05-03", "a\nb"]
    assert [(row["p"], row["start"]) for row in rows[:3]] == [(1, 4), (0.85, 4), (1, None)]


def archive():
    with zipfile.ZipFile(out := io.BytesIO(), "w") as file:
        file.writestr("content.xml", "")
    return out.getvalue()


BROKEN = [
    ("t.xlsx", workbook(GRID, GRID), "sheets 'S0' and 'S1' both hold"),
    (
        "t.xlsx",
        workbook([["Read me"]], [["promt", "p"]]),
        "sheet 'S1', row 1: there is no column 'prompt'; if 'promt'",
    ),
    ("t.xlsx", workbook([GRID[0], ["a", "=1+1", 1]]), "row 2, column 'start': the formula has no saved"),
    ("t.xlsx", workbook([GRID[0], ["#NAME?", 1, 1]]), "column 'prompt': the cell shows the error #NAME?"),
    ("t.xlsx", workbook([GRID[0], ["x" * 32767, 1, 1]]), "cut at Excel's limit"),
    ("t.xlsx", workbook([GRID[0], [datetime.time(3, 16), 1, 1]]), "stored this as a date or time"),
    ("t.xlsx", FILES["table.xlsx"][:900], "damaged"),
    ("t.ods", archive(), "not an xlsx workbook"),
    ("t.parquet", FILES["table.parquet"][:-20], "damaged"),
    ("t.parquet", "hello", "no column 'prompt' among 'hello'"),
    ("t.pkl", pickle.dumps(ROWS), "holds binary data"),
    ("t.json", "[]", "there are no rows"),
    ("t.json", "7", "no column 'prompt' among '7'"),
    ("t.json", '["a"]', "row 1: expected an object"),
    ("t.json", json.dumps({"train": ROWS, "test": ROWS}), "'train' and 'test' both hold rows"),
    ("t.json", '{"prompt": ["a", "b"], "p": [1]}', "do not have the same rows"),
    ("t.jsonl", '{"prompt": "a", "p": 1}\n\n{"prompt": "a", "p": NaN}', "line 3, column 'p': NaN"),
    ("t.jsonl", '{"prompt": "a", "p": 1}\n{"prompt": "a" "p": 1}', "line 2, column 16"),
]


@pytest.mark.parametrize(("name", "content", "message"), BROKEN, ids=[case[2] for case in BROKEN])
def test_broken_files_name_the_place_and_cause(write, name, content, message):
    with pytest.raises(InterpError, match=f"^{name}.*{re.escape(message)}"):
        read_rows(write(content, name), COLUMNS)


@pytest.mark.parametrize(
    ("limit", "name"),
    [
        ("MAX_FILE_BYTES", "list.json"),
        ("MAX_JSON_DEPTH", "list.json"),
        ("MAX_ROWS", "list.json"),
        ("MAX_ROWS", "table.parquet"),
        ("MAX_UNPACKED_BYTES", "table.parquet"),
        ("MAX_UNPACKED_BYTES", "table.xlsx"),
    ],
)
def test_limits(write, monkeypatch, limit, name):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(InterpError, match="over the limit"):
        read_rows(write(FILES[name], name), COLUMNS)


CHARACTERS = st.sampled_from(',;"\n\t |') | st.characters(exclude_categories=("Cc", "Cs"))
TABLES = st.lists(
    st.fixed_dictionaries(
        {
            "prompt": st.text(CHARACTERS, min_size=1),
            "start": st.none() | st.integers(-(2**63), 2**63),
            "p": st.floats(0, 1),
        }
    ),
    min_size=1,
    max_size=5,
)


@seeded
@given(TABLES, st.sampled_from(",;\t"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_round_trip(write, rows, delimiter, encoding):
    writer = csv.DictWriter(out := io.StringIO(), GRID[0], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    assert read_rows(write(out.getvalue().encode(encoding)), COLUMNS) == rows
    assert read_rows(write(lines.encode(encoding), "t.jsonl"), COLUMNS) == rows


@seeded
@given(st.sampled_from(sorted(FILES)), st.floats(0, 1), st.binary(max_size=4))
def test_damage_raises_nothing_but_interp_errors(write, name, place, patch):
    data = write(FILES[name], name).read_bytes()
    at = int(place * len(data))
    with suppress(InterpError):
        read_rows(write(data[:at] + patch + data[at + 2 :], name), COLUMNS)
