"""No row or column is lost, and none is made up, however the table is laid out."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from exact_tables import fit, predicted, write
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file

import dualfit
from dualfit.files import delimited, text_lines

K = np.arange(30)
FRAME = pd.DataFrame(
    {"a": K * K % 13 - 4.5, "town": ["Porto, Norte", "Oslo", "New York"] * 10, "b": K * 7 % 101}
)
FRAME["y"] = 2 * FRAME.a + FRAME.b + 9 * (FRAME.town == "Oslo")


def lines(header, form):
    rows = (form.format(*row) for row in FRAME.set_axis(K + 1).itertuples())
    return "\n".join([header, *rows]) + "\n"


LAYOUTS = {
    "R with tabs": lines('"a"\t"town"\t"b"\t"y"', '"{}"\t{}\t"{}"\t{}\t{}'),
    "R with spaces": lines('"a" "town" "b" "y"', '"{}" {} "{}" {} {}'),
    "R with words": lines("a;town;b;y", "car {};{};{};{};{}"),
    "space before quotes": lines('"a", "town", "b", "y"', '{1}, "{2}",  "{3}", {4}'),
    "aligned": lines("     a  town            b      y", '{1:6}  "{2}" {3:5} {4:6} '),
    "aligned, with a title": lines("Values of y\n\n a  town  b  y", '{1:6}  "{2}" {3:5} {4:6}'),
    "aligned by tabs": lines("a\t\ttown\tb\ty", '{1}\t"{2}"\t{3}\t{4}'),
    "savetxt": lines("# a town b y", '{1:.18e} "{2}" {3} {4}') + "# the end\n",
    "single spaces": FRAME.to_csv(sep=" "),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(command, monkeypatch, name):
    monkeypatch.setattr(delimited, "PADDED_BATCH_CELLS", 30)
    Path("data").write_text(LAYOUTS[name])
    assert [column["name"] for column in fit(command, "data")["columns"]] == ["a", "town", "b"]
    assert_allclose(predicted(command, "data"), FRAME.y, atol=1e-9)
    assert_allclose(dualfit.load("model").predict(FRAME), FRAME.y, atol=1e-9)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,y\n1,5,3\n1,7,4\n2,5,6\n", "line 2: the header has 2 cells, but this row has 3"),
        ("a,y\n1.5,5,3\n1.6,7,4\n2.5,5,6\n", "line 2: the header has 2 cells"),
        ("a,y\n12,5,3\n47,7,4\n25,5,6\n", "line 2: the header has 2 cells"),
        ("a  when  y\n1  2024-01-01 10:00  3\n2  2024-01-02 11:00  4\n", "the header has 3 cells"),
        ("a  b  y\n1  2  3\n\n4     6\n7  8  9\n1  5  2\n", "line 4: the header has 3 cells"),
        ('a, "y"\n1, "2"\n\n3, "4"\n5, "6"\n7, "x"\n8, "9"\n', "line 6, column 'y'"),
        ("1.5,2\n3,4\na,y\n5,6\n7,8\n", "line 3: the header has a row of numbers above it"),
    ],
)
def test_rows_that_do_not_fit_are_named(command, text, cause):
    Path("data").write_text(text)
    assert cause in command("fit data --target y --model ridge").error


def test_spaces_within_one_column_separate_nothing(command):
    write("data", {"first day": ["1 Jan 2024", "3 Jan 2024", "9 Jan 2024"], "y": [1.5, 3.5, 9.5]})
    fit(command, "data")
    Path("new").write_text("first day\n5 Jan 2024\n6 Jan 2024\n")
    assert_allclose(predicted(command, "new"), [5.5, 6.5])


@pytest.mark.parametrize("first", ["1.5,,", ",,1", ",4,", "1.5,NA,", "Title\n1.5,,"])
def test_a_first_row_with_gaps_is_a_row(command, first):
    np.savetxt("data", np.c_[K % 5, K * K % 7, K % 4, 2 * (K % 5)], "%4d")
    fit(command, "data", "--no-header --target column4")
    Path("new").write_text(f"{first}\n2,1,3\n6,3,1\n")
    assert_allclose(predicted(command, "new", "--no-header"), [3 if "1.5" in first else 4, 4, 12])
    Path("new").write_text("1.5\n2,1,3\n6,3,1\n")
    assert "line 1: the header has 3" in command("predict model new --no-header").error


def test_aligned_numbers_need_no_header(command):
    np.savetxt("data", np.c_[2 * (K % 5), K % 5, K * K % 7], "%4d")
    fit(command, "data", "--no-header --target column1")
    assert_allclose(predicted(command, "data", "--no-header"), 2 * (K % 5), atol=1e-9)


def test_semicolons_and_decimal_commas_need_no_header(command):
    Path("data").write_text("1,5;3,0\n2,5;5,0\n4,5;9,0\n")
    fit(command, "data", "--no-header --target column2")
    assert_allclose(predicted(command, "data", "--no-header"), [3, 5, 9])


def test_a_first_row_with_gaps_is_no_header(command):
    dualfit.save(dualfit.Ridge().fit(np.eye(3), [1, 2, 3]), "model")
    Path("new").write_text("1.5,NA,2\n1,2,3\n")
    assert "Pass --no-header" in command("predict model new").error


def test_a_late_long_line_is_read_up_to_the_limit(command, monkeypatch):
    monkeypatch.setattr(delimited, "HEAD_LINES", 5)
    monkeypatch.setattr(delimited, "BLOCK_LINES", 3)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1)
    write("data", FRAME.assign(note=["n" * (9000 if k == 25 else 1) for k in K]))
    assert fit(command, "data", "--ignore note")["rows"] == 30
    assert_allclose(predicted(command, "data"), FRAME.y, atol=1e-9)
    monkeypatch.setattr(text_lines, "LONGEST_LINE", 500)
    monkeypatch.setattr(delimited, "LARGEST_BLOCK", 2000)
    assert "past the limit of 500" in command("predict model data").error


@pytest.mark.parametrize(
    ("label", "terms", "place"),
    [
        ("Total", slice(0, 5), 5),
        ("Subtotal, north", slice(0, 2), 2),
        ("Oslo total", slice(8, 12), 12),
        ("小计", slice(0, 9), 9),
        ("Grand total", slice(None), 0),
        ("", slice(0, 12), 12),
        ("All", slice(None), 0),
    ],
)
def test_a_row_of_totals_is_refused_wherever_it_is(command, label, terms, place):
    write("clean", FRAME)
    fit(command, "clean")
    total = pd.DataFrame([{**FRAME[terms].sum(numeric_only=True), "town": label}])
    write("data", pd.concat([FRAME[:place], total, FRAME[place:]]))
    refusal = f"line {place + 2}.*row of totals.*if it is an observation"
    assert re.search(refusal, command("fit data --target y").error)
    assert fit(command, "data --keep-totals")["rows"] == len(FRAME) + 1
    fit(command, "clean")
    clean = command("predict model clean -o out --json").json
    summary = command("predict model data -o out --json").json
    assert summary["score"] == pytest.approx(clean["score"], abs=1e-9)
    has_word = label not in ("", "All")  # without one, the row might add up by chance
    assert summary["totals"]["skipped" if has_word else "unscored"] == [f"data, line {place + 2}"]
    written = pd.read_csv("out").prediction
    assert written.isna().tolist() == [has_word and k == place for k in range(len(FRAME) + 1)]
    kept = command("predict model data -o out --json --keep-totals").json
    assert kept["score"]["rows"] == len(FRAME) + 1


@pytest.mark.parametrize("rows", [[9], [3, 9, 10, 20]])
def test_total_may_be_a_name(command, rows):
    write("data", FRAME.assign(town=FRAME.town.mask(FRAME.index.isin(rows), "Total")))
    assert fit(command, "data")["rows"] == 30


def test_a_total_at_the_end_is_found_across_batches(command, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1)
    monkeypatch.setattr(delimited, "BLOCK_LINES", 5)
    Path("data").write_text(FRAME.to_csv(index=False) + f",All,,{FRAME.y.sum()}\n")
    assert "near its end, 'y' is" in command("fit data --target y").error


def test_proportional_columns_may_add_up_by_chance(command):
    x = np.array([1, 2, 1, 2, 6, 3, 9, 4, 7, 2, 5])
    write("data", {"x": x, "y": 2 * x})
    assert fit(command, "data")["rows"] == len(x)


@pytest.fixture(params=["in memory", "streamed"])
def route(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr("dualfit.tabular.training.STREAMED_BYTES", 0)
    return request.param


@pytest.mark.parametrize("constant", [1, 1e-9, "same"])
@pytest.mark.parametrize("flags", ["", "--model ridge --set alpha=1e-9,1e-8"])
def test_a_constant_column_counts_without_an_intercept(command, route, constant, flags):
    frame = FRAME[["a"]].assign(c=constant, zero=0, y=1000 + FRAME.a)
    write("1.csv", frame[:15])
    write("2.csv", frame[15:])
    flags = flags or "--model linear-regression"
    found = command(f"fit '*.csv' --target y --set fit_intercept=false {flags} -o model --json")
    assert ("pieces" in found.json) == (route == "streamed")
    assert [column["name"] for column in found.json["left_out"]] == ["zero"]
    assert_allclose(predicted(command, "'*.csv'"), frame.y)


@pytest.mark.parametrize("data", ["set", "'set/*'", "'set/*/*/*.parquet'", "'set/**'"])
def test_partition_folders_are_columns(command, route, data):
    frame = FRAME.assign(town=FRAME.town.replace("New York", None), year=2020 + K % 4)
    frame["y"] += 3 * frame.year
    frame.to_parquet("set", partition_cols=["town", "year"])
    Path("set/_SUCCESS").touch()
    assert {c["name"]: c["kind"] for c in fit(command, data)["columns"]}["year"] == "number"
    assert_allclose(dualfit.load("model").predict(frame), frame.y)
    chosen = frame.query("town == 'Oslo' and year == 2021")
    assert_allclose(predicted(command, "set/town=Oslo/year=2021"), chosen.y)


def test_a_folder_above_the_table_is_no_column(command):
    Path("run=3").mkdir()
    write("run=3/data", FRAME)
    found = fit(command, "run=3/data", "--set fit_intercept=false")
    assert [column["name"] for column in found["columns"]] == ["a", "town", "b"]


def test_files_may_differ_in_their_marks_and_extra_columns(command, route):
    y = 1000 * FRAME.b + 0.125
    write("1.csv", FRAME.assign(y=y)[:15])
    write("2.csv", FRAME.assign(y=y, extra=1.5)[15:], sep=";", decimal=",")
    left_out = fit(command, "'*.csv'")["left_out"]
    assert left_out == [{"name": "extra", "reason": "the first file lacks it"}]
    assert_allclose(predicted(command, "'*.csv'"), y, atol=1e-6)


@pytest.mark.parametrize("zero_based", [True, False])
@pytest.mark.parametrize("tail", ["", " # doc 7, a:b", "#x"])
def test_libsvm_text_with_queries_and_either_first_index(command, rng, zero_based, tail):
    X = rng.standard_normal((30, 3))
    X[0] = 0
    y = X @ [2, -1, 3] + 1
    dump_svmlight_file(X, y, "data", zero_based=zero_based, query_id=K // 10)
    Path("data").write_text(Path("data").read_text().replace("\n", f"{tail}\n"))
    assert fit(command, "data", "--target label")["left_out"][0]["name"] == "qid"
    assert_allclose(predicted(command, "data"), y)
    assert_allclose(dualfit.load("model").predict(X), y)
    dump_svmlight_file(X, y, "new", zero_based=not zero_based)
    assert "features are numbered from" in command("predict model new").error
