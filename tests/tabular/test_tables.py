"""Files as people save them give the model of a clean one, or one message that names the cause."""

import bz2
import gzip
import lzma
import re
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dualfit
from dualfit.files import delimited, table_files
from dualfit.tabular import dates, numbers, reader, totals
from dualfit.tabular.table import Spelling, Table

_rng = np.random.default_rng(0)
SHOP = pd.DataFrame(
    {
        "joined": (
            pd.Timestamp("2023-01-01") + pd.to_timedelta(_rng.integers(0, 500, 60), "D")
        ).strftime("%Y-%m-%d"),
        "city": _rng.choice(["Köln", "北京", "Porto, Norte"], 60),
        "weight_kg": _rng.normal(70, 9, 60).round(1),
        "balance": _rng.normal(500, 3000, 60).round(2),
    }
)
SHOP["spend"] = (SHOP.weight_kg * 20 + SHOP.balance / 10 + _rng.normal(0, 9, 60)).round(2)
SHOP.loc[3, "weight_kg"] = SHOP.loc[5, "city"] = None
CLEAN = SHOP.to_csv(index=False)
LINES = CLEAN.splitlines()


def csv(frame=SHOP, **options):
    return frame.to_csv(index=False, **options)


def with_line(number, line):
    return "\n".join([*LINES[: number - 1], line, *LINES[number - 1 :]]) + "\n"


def with_cell(column, value, row=7):
    frame = SHOP.astype(object)
    frame.loc[row, column] = value
    return csv(frame)


def dated(form):
    return csv(SHOP.assign(joined=pd.to_datetime(SHOP.joined).dt.strftime(form)))


def fitted(command, content, flags=""):
    Path("data").write_bytes(content.encode() if isinstance(content, str) else content)
    ran = command(f"fit data --target spend -o model --json {flags}")
    return ran.json["held_out"], dualfit.load("model").estimator.coef_.tolist()


SAME = {
    "semicolons and decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "thousands points": csv(
        SHOP.assign(
            balance=[f"{v:_.2f}".replace(".", ",").replace("_", ".") for v in SHOP.balance]
        ),
        sep=";",
        decimal=",",
    ),
    "thousands commas": csv(
        SHOP.assign(balance=[f"{v:,.2f}".replace("-", "−") for v in SHOP.balance])
    ),
    "tabs": csv(sep="\t"),
    "byte-order mark and Windows lines": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac lines": CLEAN.replace("\n", "\r"),
    "mixed lines": CLEAN.replace("\n", "\r\n", 9),
    "spaces": csv(sep=";").replace(";", " ; "),
    "header case and words": CLEAN.replace(LINES[0], "JOINED, City ,Weight (kg),Balance,SPEND"),
    "decomposed accents": CLEAN.replace("Köln", unicodedata.normalize("NFD", "Köln"), 3),
    "case and full stop": CLEAN.replace("Köln", "KÖLN.", 2),
    "NA": csv(na_rep="NA"),
    "question marks": csv(na_rep=" ?"),
    "blank rows": with_line(9, "\n   \n,,,,\n# a remark") + ",,,,\n\n",
    "title": "Sales, by customer\n\nExported,2024,,,\n" + CLEAN,
    "quoted title": '"Sales\nreport"\n' + CLEAN,
    "title and blank lines on Windows": ("Sales\n\n\n" + CLEAN).replace("\n", "\r\n"),
    "sep line": "sep=;\n" + csv(sep=";"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": LINES[0] + "\n" + ",\n".join(LINES[1:]) + ",",
    "column order": csv(SHOP.iloc[:, ::-1]),
    "all quoted": csv(quoting=1),
    "index column": SHOP.to_csv(),
    "identifiers": csv(
        SHOP.assign(CustomerId=np.arange(60) * 7, note=[f"n{k}" for k in range(60)], same=1)
    ),
    "repeated header": with_line(30, LINES[0]),
    "None for a target": with_line(62, "2031-01-01,Oslo,1,2,None"),
    "row without a target": with_line(4, "2031-01-01,Oslo,1,2,"),
    "day first": dated("%d/%m/%Y"),
    "day first, with short years": dated("%d/%m/%y"),
    "month first": dated("%m/%d/%y"),
    "dots": dated("%d.%m.%Y"),
    "month names": dated("%b %d, %Y"),
    "zones": dated("%Y-%m-%dT05:30:00+05:30"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "parquet": SHOP.assign(
        joined=pd.to_datetime(SHOP.joined), city=SHOP.city.astype("category")
    ).to_parquet(),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_model_as_from_the_clean_file(command, name):
    expected = fitted(command, CLEAN)
    predictions = command("predict model data").out.splitlines()
    Path("model").rename("clean")
    assert fitted(command, SAME[name]) == expected
    found = command("predict clean data").out.splitlines()
    resume = 4 if name == "row without a target" else 3
    assert (found[:3] + found[resume:])[:61] == predictions


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (CLEAN.encode("gb18030"), "--encoding gb18030"),
        (("Title\n" + CLEAN).encode("utf-16"), "--encoding utf-16"),
        (csv(na_rep="-999"), "--missing -999"),
        (csv(na_rep="unknown"), "--missing unknown"),
        (CLEAN + "2031-01-01,Oslo,1,2,-999.0", "--missing -999"),
        (csv(SHOP.assign(note="open"), sep="\t").replace("open", '"open'), "--no-quotes"),
        (csv(sep="~"), "--separator ~"),
        (csv(SHOP.assign(extra=SHOP.spend)), "--ignore EXTRA"),
    ],
    ids=range(8),
)
def test_options_say_what_the_file_cannot(command, content, flags):
    assert fitted(command, content, flags) == fitted(command, CLEAN)


def test_batches_and_archives_change_nothing(command, monkeypatch):
    expected = fitted(command, CLEAN)
    with zipfile.ZipFile("data.zip", "w") as archive:
        archive.writestr("shop.csv", CLEAN)
    assert fitted(command, Path("data.zip").read_bytes()) == expected
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1)
    monkeypatch.setattr(delimited, "BLOCK_LINES", 3)
    monkeypatch.setattr(table_files, "MOST_HEAD_ROWS", 30)
    assert fitted(command, SAME["blank rows"]) == expected
    Path("data").write_text(with_cell("balance", "x", 55).replace("\n", "\n\n", 2))
    assert "line 59, column 'balance'" in command("fit data --target spend").error


BROKEN = [
    (with_cell("weight_kg", "heavy"), "data, line 9, column 'weight_kg': 'heavy' is not a number"),
    ("Title\n\n" + with_cell("spend", "ask"), "line 11, column 'spend': 'ask' is not a number"),
    (with_cell("balance", "inf"), "line 9, column 'balance': 'inf' is not within"),
    (with_cell("balance", "12,5"), "line 9, column 'balance'.*one decimal mark"),
    (with_cell("joined", "2023-02-30"), "line 9, column 'joined': '2023-02-30' is not a date"),
    (csv(SHOP.assign(joined="01/02/2024")), "line 2, column 'joined'.*--day-first"),
    (csv(SHOP.assign(balance=[f"{v} kg" for v in SHOP.balance])), "'balance'.*Remove its unit"),
    (
        csv(SHOP.assign(balance=["none given"] * 35 + list(range(25)))),
        "'none given' is not a number",
    ),
    ("a;spend\n1,234;1\n2,345;2\n", "may be a fraction or thousands"),
    (with_line(5, "1,2"), "line 5: the header has 5 cells, but this row has 2"),
    (with_line(62, "Total,,1,2,3"), "line 62, column 'joined'"),
    (csv(SHOP.iloc[:, 1:]) + "Total,1,2,3\n", "line 62.*row of totals"),
    (CLEAN + f",All,,,{SHOP.spend.sum():.0f}\n,Mean,,,1\n", "sum of the rows above.*totals"),
    (csv(SHOP[:12].assign(balance=[f"{v} kg" for v in range(12)])), "Remove its unit"),
    (dated("%y/%m/%d"), "line 2, column 'joined'.*write it as 2024-01-31"),
    ('x,spend,c\n1,2,a\n2,3,"b\n3,4,c\n4,5,d\n', "line 3: a quotation mark"),
    ('x,c,spend\n1,a,2\n2,"b,3\n3,c,4\n', "line 3: a quotation mark"),
    (csv(SHOP.iloc[:, 1:]) + "Total,1,2,3\nSource: a survey,,,\n", "line 62.*row of totals"),
    (CLEAN + f",All,,,{SHOP.spend.sum():.0f}\n,Mean,,,1\n", "sum of the rows above.*totals"),
    (csv(SHOP[:12].assign(balance=[f"{v} kg" for v in range(12)])), "Remove its unit"),
    (dated("%y/%m/%d"), "line 2, column 'joined'.*write it as 2024-01-31"),
    ('x,spend,c\n1,2,a\n2,3,"big\n3,4,size 12"\n4,5,d\n', "line 3: a quotation mark"),
    (
        "a;spend\n" + "5;1\n7;2\n" * 600 + "1.250;3\n",
        "line 1202, column 'a'.*fraction or thousands",
    ),
    ('w,picks,spend\n1.125,"2,5",1\n2.375,"1,3",2\n', "column 'w'.*fraction or thousands"),
    ("1.5,2\n3,4\n", "Pass --no-header"),
    (CLEAN.replace("balance", "city"), "columns 2 and 4 are both named 'city'"),
    (CLEAN.replace("spend", "cost"), "no column 'spend'. The columns are 'joined', 'city'"),
    (CLEAN.encode("gb18030"), "line 5: the text is not UTF-8"),
    (CLEAN.encode("utf-16"), "line 1: the text is not UTF-8"),
    (b"x,spend\n" + b"a,1\n" * 9000 + b"\xe9,2\n", "line 9002: the text is not UTF-8"),
    ("", "the file is empty"),
    (LINES[0], "has no rows"),
    ("x,spend\n1,\n", "no row has a value for 'spend'"),
    ("x,spend\n1,1\n1,2\n", "no column can serve"),
    ("x,spend\n1,a\n2,a\n", "every row is 'a'"),
    (lzma.compress(CLEAN.encode())[:-20], "compressed file is damaged"),
    (SHOP.to_parquet()[:-9], "Parquet file is damaged"),
    (SHOP.assign(tags=[[1]] * 60).to_parquet(), "column 'tags': its type"),
]


@pytest.mark.parametrize(("content", "cause"), BROKEN, ids=[cause for _, cause in BROKEN])
def test_what_is_broken_gets_one_message(command, content, cause):
    Path("data").write_bytes(content.encode() if isinstance(content, str) else content)
    Path("model").write_text("old")
    assert re.search(f"error: (?=data).*{cause}", command("fit data --target spend -o model").error)
    assert Path("model").read_text() == "old"


def test_too_many_columns_are_refused(command, monkeypatch):
    monkeypatch.setattr(reader, "MOST_COLUMNS", 6)
    Path("data").write_text(CLEAN)
    assert "limit of 6 columns. 'city'" in command("fit data --target spend").error


def test_the_report_says_how_each_column_was_read(command):
    extra = {"id": range(5, 65), "doors": ["2", "3", "4", "5more"] * 15, "gene": ["Aa", "aa"] * 30}
    Path("data").write_text(
        csv(SHOP.assign(**extra, zip=[1, 2, 3] * 20)).replace("Köln", "köln", 1)
    )
    found = command("fit data --target spend --categorical zip --json").json
    columns = {column["name"]: column for column in found["columns"]}
    assert [column["kind"] for column in columns.values()] == [
        "date",
        "category",
        "number",
        "number",
        *["category"] * 3,
    ]
    assert (columns["city"]["categories"], columns["city"]["missing"]) == (3, 1)
    assert columns["city"]["remarks"] == ["'köln' read as 'Köln'"]
    assert columns["doors"]["remarks"] == ["it mixes numbers and words"]
    assert columns["gene"]["remarks"] == ["'Aa', 'aa' kept apart"]
    assert [column["name"] for column in found["left_out"]] == ["id"]


def test_the_report_keeps_the_users_words(command):
    extra = {"rows_sold": np.arange(60) * 7, "rate": ["5%", "10%"] * 30, "RowNumber": range(2, 62)}
    Path("data").write_text(csv(SHOP.assign(**extra)))
    found = command("fit data --target city --set \"class_weight={'Köln': 5}\" --json").json
    assert found["parameters"]["class_weight"] == {"Köln": 5}
    assert found["columns"][-1]["remarks"] == ["in %"]
    assert [column["name"] for column in found["left_out"]] == ["RowNumber"]


@pytest.mark.parametrize(
    ("values", "total"),
    [
        ([1, 0, 0, 0, 0, 0, 0, 1], None),
        ([1, 1, 2, 4, 8, 16, 32], None),
        ([3] * 9 + [26], None),
        ([-3] * 9 + [-27, 0], -27),
    ],
)
def test_only_a_sum_of_many_is_a_total(values, total):
    first, second = (totals.Footer.of(part) for part in np.split(np.array(values, float), [6]))
    assert (first + second).sum_of_earlier_rows() == total


def column(cells, **spelling):
    return Table.of_frame({"x": cells}, Spelling(**spelling), ["x"]).column("x")


@given(
    st.lists(st.decimals(-1e9, 1e9, places=3), min_size=1),
    st.sampled_from([".,", ",.", ",\u00a0", ".'"]),
)
def test_numbers_in_any_style(values, marks):
    cells = [f"{value:,f}".translate(str.maketrans(".,", marks)) for value in values]
    assert numbers.read(column(cells, decimal=marks[0])).tolist() == list(map(float, values))


@given(
    st.lists(st.datetimes(pd.Timestamp("1700"), pd.Timestamp("2200")), min_size=1),
    st.sampled_from(
        ["%Y-%m-%d %H:%M:%S", "%d/%m/%Y %I:%M:%S %p", "%d %B %Y %H:%M:%S", "%Y年%m月%d日 %H:%M:%S"]
    ),
)
def test_dates_in_any_style(moments, form):
    seconds = np.array(moments, "datetime64[s]").astype(float)
    assert_allclose(
        dates.read(column([m.strftime(form) for m in moments]), True), seconds / 86400, rtol=1e-14
    )


def test_a_small_new_file_keeps_the_order_of_dates_from_training(command):
    fitted(command, dated("%d/%m/%Y"))
    header = "joined,city,weight_kg,balance\n"
    model = dualfit.load("model")
    Path("new").write_text(header + "01/02/2024,Köln,70,0\n")
    row = {"joined": ["2024-02-01"], "city": ["Köln"], "weight_kg": [70], "balance": [0]}
    assert_array_equal([float(command("predict model new").out.split()[1])], model.predict(row))


def test_a_doubtful_number_is_read_as_in_training_or_refused(command):
    rows = "".join(f"{k};{k}\n" for k in range(1200)) + "1200,5;1200,5\n"
    fitted(command, "price;spend\n1,5;1,5\n" + rows)
    Path("new").write_text("price;n\n1.250;1\n")
    assert float(command("predict model new").out.split()[1]) == pytest.approx(1250, abs=1)
    for text in ["price\n1.250\n", 'price,n\n"1,250",1\n']:
        Path("new").write_text(text)
        assert "fraction or thousands" in command("predict model new").error
    with pytest.raises(ValueError, match="fraction or thousands"):
        dualfit.load("model").predict({"price": ["1.250"]})
    Path("late").write_text("price;spend\n" + rows)
    assert command("fit late --target spend --json").json["columns"][0]["most"] == 1200.5


@pytest.mark.parametrize("labels", [["EU", "NA"], ["3.1", "3.10"], ["01", "02"]])
def test_labels_that_look_like_something_else(command, labels):
    Path("data").write_text("x,y\n" + f"1,{labels[0]}\n9,{labels[1]}\n" * 9)
    assert command("fit data --target y --model svc --not-missing NA -o model").status == 0
    assert command("predict model data").out.split()[1:3] == labels
    assert dualfit.load("model").predict({"x": [1, 9]}).tolist() == labels


def test_one_column_with_gaps(command):
    fitted(command, "x,spend\n" + "".join(f"{k * k},{k}.5\n" for k in range(20)))
    Path("new").write_text('x\n1\n""\n\n3\n')
    summary = command("predict model new -o out --json").json
    assert (summary["rows"], summary["filled"], summary["blank_rows"]) == (3, {"x": 1}, 1)


def test_frames_with_categorical_and_unused_columns(command):
    fitted(command, CLEAN)
    model = dualfit.load("model")
    expected = model.predict(SHOP)
    assert_array_equal(
        model.predict(SHOP.assign(junk=[1, "a"] * 30).set_axis(range(5, 65))), expected
    )
    assert_array_equal(model.predict(SHOP.to_dict("list")), expected)
    assert_array_equal(model.predict(pl.from_pandas(SHOP).cast({"city": pl.Categorical})), expected)
    SHOP.assign(tags=[[1, 2]] * 60).to_parquet("new")
    assert '"[1, 2]",' in command("predict model new --keep tags").out
