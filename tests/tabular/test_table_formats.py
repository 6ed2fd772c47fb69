"""Each format gives the model of the clean CSV, and one that is not read is named."""

import gzip
import io
import json
import os
import pickle
import re
import sqlite3
import zipfile
from datetime import date, datetime, time, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

import dualfit
from dualfit.files import delimited, typed_rows
from dualfit.files.delimited import Dialect
from dualfit.files.table_files import TableFiles
from dualfit.tabular import dates, numbers, periods, proofreading, stray_words
from dualfit.tabular.table import Spelling, Table

_rng = np.random.default_rng(0)
NAMES = ["day", "town", "weight", "sold"]
ROWS = [
    [date(2023, 1, 1) + timedelta(int(k)), town, round(weight, 3), round(3 * weight + k, 2)]
    for k, town, weight in zip(
        _rng.permutation(30).tolist(),
        ["Köln", "北京", "Porto, Norte"] * 10,
        _rng.normal(70, 9, 30).tolist(),
        strict=True,
    )
]
ROWS[3][2] = ROWS[5][1] = None
FRAME = pd.DataFrame(ROWS, columns=NAMES)
CLEAN = FRAME.to_csv(index=False)
TABLE = [NAMES, *ROWS]
FIT = "--target sold --model ridge --set alpha=1 --holdout 0"


def workbook(edit=None, corner=(0, 0), **sheets):
    file = io.BytesIO()
    options = {"in_memory": True, "default_date_format": "dd/mm/yyyy"}
    with xlsxwriter.Workbook(file, options) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for k, row in enumerate(rows):
                sheet.write_row(corner[0] + k, corner[1], row)
        if edit:
            edit(sheet)
    return file.getvalue()


def open_document(rows):
    def cell(value):
        if value is None:
            return "<table:table-cell/>"
        kind, key = {str: ("string", "string-value"), date: ("date", "date-value")}.get(
            type(value), ("float", "value")
        )
        return f'<table:table-cell office:value-type="{kind}" office:{key}="{value}"/>'

    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    content = f'<office:document-content><table:table table:name="S">{body}</table:table>'
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": content + "</office:document-content>",
        }
    )


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def with_weights(write, every=2):
    return [
        [day, town, weight if weight is None or k % every else write(weight), sold]
        for k, (day, town, weight, sold) in enumerate(ROWS)
    ]


def arff(rows=ROWS, weight="NUMERIC", form="{}, {}, {}, {}"):
    header = (
        "% A remark, with commas\n@relation 'the shop'\n\n@attribute day date 'yyyy-MM-dd'\n"
        f"@attribute town {{Köln, 北京, 'Porto, Norte'}}\n@ATTRIBUTE\tweight\t{weight}\n"
        "@attribute 'sold' real % in €\n@data\n"
    )
    cells = (["?" if value is None else f"'{value}'" for value in row] for row in rows)
    return header + "".join(form.format(*row) + "\n" for row in cells)


def json_lines(rows=ROWS, nulls=True):
    records = (
        {name: value for name, value in zip(NAMES, row, strict=True) if nulls or value is not None}
        for row in rows
    )
    return "".join(json.dumps(record, default=str) + "\n" for record in records)


def formulas(sheet):
    sheet.write_formula("D2", "=3*C2", value=ROWS[0][3])
    sheet.write_formula("C5", "=NA()", value="#N/A")


def write(content, name="data"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def read(content, wanted=(), **dialect):
    write(content)
    with TableFiles(Path("data"), Dialect(**dialect), wanted) as table:
        return table.head()


SAME = {
    "workbook": workbook(S=TABLE),
    "packed workbook": zipped({"shop.xlsx": workbook(S=TABLE)}),
    "OpenDocument": open_document(TABLE),
    "titles, margins and blank rows": workbook(
        corner=(2, 1), S=[["Sales"], ["Year", 2023], [], *TABLE[:9], [], *TABLE[9:]]
    ),
    "notes on another sheet": workbook(Notes=[["a", "b"], [1, 2]], Empty=[], S=TABLE),
    "a hidden copy": workbook(lambda sheet: sheet.hide(), S=TABLE, Old=TABLE[:9]),
    "numbers as text": workbook(S=[NAMES, *with_weights(str)]),
    "numbers as text with commas": workbook(
        S=[NAMES, *with_weights(lambda weight: f"{weight:.4f}".replace(".", ","))]
    ),
    "formulas": workbook(formulas, S=TABLE),
    "ARFF": arff(),
    "ARFF on Windows": "\ufeff" + arff().replace("\n", "\r\n"),
    "sparse ARFF": arff(form="{{0 {}, 1 {}, 2 {}, 3 {}}}"),
    "ARFF with fractions in an integer": arff(weight="integer [0, 200]"),
    "JSON lines": json_lines(),
    "JSON lines on Windows": "\ufeff" + json_lines().replace("\n", "\r\n\r\n"),
    "JSON lines with no nulls": json_lines(nulls=False),
    "JSON lines with text": json_lines(with_weights(str)).replace("null", '"NA"'),
    "JSON lines with remarks": f"```json\n// exported today\n{json_lines()}```\n",
    "CSV in a fence": f"```csv\n{CLEAN}```\n",
    "packed JSON lines": gzip.compress(json_lines().encode()),
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(command):
    """The fixture `command` changes the folder."""


@pytest.mark.parametrize("name", SAME)
def test_the_same_model_and_predictions_as_from_csv(command, monkeypatch, name):
    monkeypatch.setattr(typed_rows, "BATCH_CELLS", 50)
    write(CLEAN, "csv")
    write(SAME[name])
    for file in ("csv", "data"):
        assert command(f"fit {file} {FIT} -o {file}.model --json").json["rows"] == 30
    found, expected = (dualfit.load(f"{file}.model").estimator.coef_ for file in ("data", "csv"))
    assert_array_equal(found, expected)
    predict = "predict csv.model {} --keep day"
    assert command(predict.format("data")).out == command(predict.format("csv")).out != ""


@pytest.mark.parametrize("content", [CLEAN.encode(), SAME["packed workbook"]], ids=["CSV", "zip"])
def test_a_dash_reads_a_pipe(command, monkeypatch, content):
    def piped(line):
        outlet, inlet = os.pipe()
        os.write(inlet, content)
        os.close(inlet)
        with open(outlet) as pipe:
            monkeypatch.setattr("sys.stdin", pipe)
            return command(line)

    write(CLEAN)
    assert piped(f"fit - {FIT} -o piped --json").json["file"] == "standard input"
    command(f"fit data {FIT} -o model")
    assert piped("predict piped -").out == command("predict model data").out != ""
    assert "standard input: there is no column 'x'" in piped("fit - --target x").error


def test_a_sheet_is_chosen_by_name_or_position(command):
    write(workbook(North=TABLE[:11], South=TABLE))
    error = command(f"fit data {FIT}").error
    assert re.search("more than one of the sheets 'North', 'South'.*--sheet", error)
    assert command(f"fit data {FIT} --sheet south --json").json["rows"] == 30
    assert command(f"fit data {FIT} --sheet 1 -o model --json").json["rows"] == 10
    assert len(command("predict model data --sheet South").out.splitlines()) == 31
    assert "no sheet 'West'" in command(f"fit data {FIT} --sheet West").error
    write(CLEAN)
    assert "no workbook" in command(f"fit data {FIT} --sheet 1").error


def test_a_sheets_types_and_merged_cells():
    def edit(sheet):
        sheet.merge_range("A2:A3", "north")
        sheet.write_column("C2", [True, False])

    moment = datetime(2024, 1, 31, 6, 30)
    names = ["region", "code", "ok", "when", "big"]
    rows = [names, [None, "007", None, moment, 12345678901], [None, 7, None, moment, 1e-7]]
    head = read(workbook(edit, S=rows))
    assert [cells.to_pylist() for cells in head.columns] == [
        ["north", "north"],
        ["007", "7"],
        ["True", "False"],
        ["2024-01-31 06:30:00"] * 2,
        ["12345678901", "1e-07"],
    ]
    values = [time(6, 30), timedelta(hours=-26), timedelta(seconds=1.5)]
    table = Table.of_frame({"t": list(map(typed_rows.as_text, values))}, Spelling(), ["t"])
    assert numbers.read(table.column("t"), "seconds").tolist() == [23400, -93600, 1.5]


def test_a_typed_fraction_does_not_prove_the_mark_of_text():
    book = workbook(S=[["x", "y"], [0.25, 1], ["1,234", 2]])
    with pytest.raises(ValueError, match="row 3, column 'x': '1,234' may be a fraction"):
        numbers.read(read(book).column("x"))
    assert numbers.read(read(book, decimal=",").column("x")).tolist() == [0.25, 1.234]
    assert numbers.read(read(book, decimal=".").column("x")).tolist() == [0.25, 1234]


def test_repeated_names_take_the_heading_above():
    rows = [["", "2023", "", "2024", ""], ["y", "a", "b", "a", "b"], list("12345")]
    expected = ["y", "a (2023)", "b (2023)", "a (2024)", "b (2024)"]
    for content in (workbook(S=rows), "\n".join(map(",".join, rows))):
        assert read(content, ["y"]).header.names == expected


def test_a_name_that_is_not_there_gets_a_suggestion():
    header = read(",".join([*"abcdefghijklm", "SalePrice"]) + "\n" + "1," * 13 + "1").header
    for name in ("price", "SalesPrice"):
        with pytest.raises(ValueError, match="Did you mean 'SalePrice'"):
            header.position(name)


def test_nominal_numbers_are_categories_and_labels(command):
    labels = ",".join(map(str, range(12)))
    header = f"@relation r\n@attribute a {{2,1,3}}\n@attribute x real\n@attribute y {{{labels}}}\n"
    rows = "".join(f"{k % 3 + 1},{k / 2},{k // 2}\n" for k in range(24))
    head = read(f"{header}@data\n{rows}{{2 5}}\n")
    assert [cells[24].as_py() for cells in head.columns] == ["2", "0", "5"]
    found = command("fit data --target y --holdout 0 -o model --json").json
    assert [column["kind"] for column in found["columns"]] == ["category", "number"]
    assert len(dualfit.load("model").estimator.classes_) == 12


def test_json_has_late_keys_and_inner_objects():
    head = read('{"a": 1}\n{"a": 9007199254740993, "b": {"c": true, "d": NaN}}\n')
    assert head.header.names == ["a", "b.c", "b.d"]
    cells = [head.column(name).text().to_pylist() for name in head.header.names]
    assert cells == [["1", "9007199254740993"], [None, "True"], [None, None]]


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def database():
    connection = sqlite3.connect(":memory:")
    connection.execute("create table t (x)")
    content = connection.serialize()
    connection.close()
    return content


def broken_formula(sheet):
    sheet.write_formula("C9", "=1/0", value="#DIV/0!")


REFUSED = {
    "sheet 'S', row 9, column 'weight': '#DIV/0!' is not": workbook(broken_formula, S=TABLE),
    "no visible sheet": workbook(S=[]),
    "Pass --no-header": workbook(S=[[1.5, 2], [3, 4]]),
    "cannot be read as a workbook": workbook(lambda sheet: sheet.write("XFD99999", 1), S=TABLE),
    "file is damaged": workbook(S=TABLE)[:-99],
    "line 39: '1,Köln,5%' does not have one value": arff() + "1,Köln,5%\n",
    "line 39.*attribute does not declare": arff() + "2023-01-01,Oslo,1,2\n",
    "line 6.*declares no numeric": arff(weight="relational"),
    "line 39, column 'weight': 'heavy'": arff() + "2023-01-01,Köln,heavy,2\n",
    "line 5: the text is not UTF-8": arff().encode("gb18030"),
    "line 30: .* is not a JSON object": json_lines()[:-9],
    "line 31: '7' is not a JSON object": json_lines() + "7",
    "column 'tags': its type": json_lines().replace("}", ', "tags": [1]}'),
    "one JSON document.*jq": json.dumps([{"sold": 1}], indent=2),
    "one JSON document, not": json.dumps({"sold": {"0": 1}, "x": {"0": 2}}),
    "one JSON document": json.dumps({"rows": [{"sold": 1}]}, indent=2),
    "Stata": saved(lambda file: FRAME[["sold"]].to_stata(file)),
    "a Stata": saved(lambda file: FRAME[["sold"]].to_stata(file, version=118)),
    "Feather": saved(FRAME.to_feather),
    "pickle": gzip.compress(pickle.dumps(ROWS)),
    "NumPy array": saved(lambda file: np.save(file, np.eye(2))),
    "NumPy arrays": saved(lambda file: np.savez(file, np.eye(2))),
    "MATLAB": saved(lambda file: savemat(file, {"X": np.eye(2)})),
    "SQLite": database(),
    "web page": FRAME.to_html(),
    "PDF": b"%PDF-1.7\n",
    "Word": zipped({"[Content_Types].xml": "", "word/document.xml": ""}),
    "has 2 files. Unpack it": zipped({"a.csv": CLEAN, "b.csv": CLEAN}),
    "binary file": np.arange(9).tobytes(),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_read_is_named(command, cause):
    write(REFUSED[cause])
    assert re.search(f"error: (?=data).*{cause}", command(f"fit data {FIT}").error)


@pytest.mark.parametrize("name", ["[a]", "{a}", "%", "@relation", "ORC", "CDF", "<table_id>", "X"])
def test_a_header_is_not_taken_for_a_signature(name):
    assert read(f"{name},y\n1,2\n").header.names == [name, "y"]


def test_all_stray_words_are_named_with_flags_that_mend_them(command, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1)
    monkeypatch.setattr(delimited, "BLOCK_LINES", 4)
    frame = FRAME.assign(height=np.arange(30) / 4).astype(object)
    frame.loc[[1, 20, 21, 29], "weight"] = ["n.d.", "don't know", "n.d.", "-"]
    frame.loc[26, "height"] = "tall"
    frame.loc[25, "sold"] = "ask"
    write(frame.to_csv(index=False))
    error = command(f"fit data {FIT}").error
    assert (
        "line 3, column 'weight': 'n.d.' is not a number, in 2 cells; nor are \"don't know\", '-'. "
        "Column 'sold' has 'ask'. Column 'height' has 'tall'."
    ) in error
    flags = re.search("pass (--missing .*?);", error)[1]
    found = command(f"fit data {FIT} {flags} --json").json
    assert (found["rows"], found["columns"][2]["missing"]) == (29, 5)
    write(FRAME.assign(height=np.arange(30) / 4).to_csv(index=False), "clean")
    command(f"fit clean {FIT} -o model")
    error = command("predict model data -o out").error
    assert error.endswith("--missing - --missing tall.")
    monkeypatch.setattr(proofreading, "MOST_CELLS", 1)
    assert "tall" not in command("predict model data -o out").error


def test_predict_names_the_words_among_dates_but_never_calls_totals_missing(command):
    write(CLEAN)
    command(f"fit data {FIT} -o model")
    for rows, cause in [
        ("soon,,1,2\nlater,,x,3\n", "--missing soon --missing later --missing x.$"),
        (
            "Total,,1,2\n" + CLEAN,
            "line 32, column 'day': 'Total' marks a row of totals. Remove that row.$",
        ),
        ("45322,,1,2\n", "'45322' is not a date. If it is a spreadsheet's count of days"),
    ]:
        write(CLEAN + rows)
        assert re.search(cause, command("predict model data -o out").error)


def test_stray_words_survive_the_way_from_a_worker():
    table = Table.of_frame({"x": ["1", "a"]}, Spelling(), ["x"])
    with pytest.raises(stray_words.StrayWords) as raised:
        numbers.read(table.column("x"))
    assert str(pickle.loads(pickle.dumps(raised.value))).endswith("pass --missing a.")


def test_words_that_are_too_many_or_unprintable_get_no_flags():
    cells = {
        "many": [f"w{k}" for k in range(40)],
        "odd": ["\x1b[31m"] * 40,
        "day": ["soon", "?!"] * 20,
    }
    table = Table.of_frame(cells, Spelling(), list(cells))
    with pytest.raises(stray_words.StrayWords, match=r"'w30' and 9 more. Correct them.$"):
        numbers.read(table.column("many"))
    with pytest.raises(stray_words.StrayWords, match=r"in 40 cells. Correct them.$"):
        numbers.read(table.column("odd"))
    with pytest.raises(ValueError, match=r"not a date.*--missing soon --missing '\?!'"):
        dates.read(table.column("day"), None)


def test_numbers_with_letters_that_repeat_are_codes(command):
    write(FRAME.assign(plot=["7a", "7a", *(k // 2 for k in range(28))]).to_csv(index=False))
    assert command(f"fit data {FIT} --json").json["columns"][-1]["kind"] == "category"


@pytest.mark.parametrize(
    "frequency",
    ["Y", "Y-JUN", "Q", "Q-MAR", "M", "2M", "D", "h", "min", "s", "W"]
    + [f"W-{day}" for day in ("MON", "TUE", "WED", "THU", "FRI", "SAT")],
)
def test_periods_are_their_first_moments(frequency):
    moments = ["1950-02-03", None, "2024-01-31 06:30:15"]
    frame = pd.DataFrame({"when": pd.PeriodIndex(moments, freq=frequency)})
    expected = (frame.when.dt.start_time - pd.Timestamp(0)) / pd.Timedelta(days=1)
    for table in (read(frame.to_parquet()), Table.of_frame(frame, Spelling(), ["when"])):
        assert_allclose(dates.read(table.column("when"), None), expected, rtol=1e-15)


def test_periods_are_known_without_pandas():
    metadata = {
        "ARROW:extension:name": "pandas.period",
        "ARROW:extension:metadata": '{"freq": "M"}',
    }
    frequency = periods.frequency(pa.field("when", pa.int64(), metadata=metadata))
    assert periods.starts(pa.array([648]), frequency).to_pylist() == [datetime(2024, 1, 1)]
