"""However a number, a date or a code is written, it is read for what it is, or refused by name."""

import re
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from exact_tables import fit, predicted, write
from numpy.testing import assert_allclose
from pyarrow import parquet

import dualfit

K = np.arange(40)
AMOUNTS = (K * K * 37 % 4001 - 1500) + K % 4 / 4


def european(value):
    return f"{value:,.2f}".translate(str.maketrans(".,", ",."))


SPELLINGS = {
    "dollars": "${:,.2f}".format,
    "minus first": lambda v: f"{'-' * int(v < 0)}£{abs(v):,.2f}",
    "accounting": lambda v: f" $({-v:,.2f})" if v < 0 else f" ${v:,.2f} ",
    "brackets": lambda v: f"({-v:.2f})" if v < 0 else f"{v:.2f}",
    "trailing minus": lambda v: f"{abs(v):.2f}{'-' * int(v < 0)}",
    "euros": lambda v: f"{european(v)}\u00a0€",
    "reais": lambda v: f"R$ {european(v)}",
    "crowns": lambda v: f"{european(v)} kr.",
    "francs": lambda v: f"CHF {v:,.2f}".replace(",", "'"),
    "an unfamiliar code": "{:.2f} KES".format,
    "yuan": "{:.2f}元".format,
    "rupees": "₹{:,.2f}".format,
    "some with a symbol": lambda v: f"${v}" if v > 0 else str(v),
    "percent": "{:.2f}%".format,
    "percent after a space": lambda v: f"{european(v)} %",
    "full width": "{:.2f}％".format,
    "apostrophe before minus": lambda v: f"'{v}" if v < 0 else str(v),
    "formula": '="{}"'.format,
    "dash": lambda v: str(v).replace("-", "–"),
}


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize("name", SPELLINGS)
def test_money_percent_and_signs(command, name, separator):
    cells = list(map(SPELLINGS[name], AMOUNTS))
    write("data", {"x": cells, "y": list(map(SPELLINGS[name], 2 * AMOUNTS))}, sep=separator)
    assert fit(command, "data")["coefficients"]["value"]["features"] == {"x": pytest.approx(2)}
    assert_allclose(predicted(command, "data"), 2 * AMOUNTS)
    assert_allclose(dualfit.load("model").predict({"x": cells}), 2 * AMOUNTS)
    assert command("predict model data -o out --json").json["score"]["rows"] == 40


@pytest.mark.parametrize(
    ("trained", "given", "expected"),
    [
        ("${}", "1,00,000", 200_000),
        ("${}", "USD 7", 14),
        ("${}", "$ -", 0),
        ("Rs {}", "Rs.11", 22),
        ("{}", "€7", 14),
        ("${}", "€7", "'€7' is not marked \\$"),
        ("{}%", "0.07", "'0.07' is not marked %"),
        ("{}", "7%", "'7%' has a unit"),
        ("{}", "0:00:07", "has a unit"),
        ("{}", "7²", "is not a number"),
    ],
)
def test_predict_minds_the_unit_of_training(command, trained, given, expected):
    write("data", {"x": list(map(trained.format, AMOUNTS)), "y": 2 * AMOUNTS})
    fit(command, "data")
    write("new", {"x": [given]})
    if isinstance(expected, str):
        assert re.search(f"line 2, column 'x'.*{expected}", command("predict model new").error)
        with pytest.raises(ValueError, match=expected):
            dualfit.load("model").predict({"x": [given]})
    else:
        assert_allclose(predicted(command, "new"), [expected], atol=1e-9)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([f"{'€$$'[k % 3]}{k * k}" for k in K], "'€0' is not marked"),
        ([f"{k * k}%" if k % 3 else f"0.{k}" for k in K], "is not marked %"),
        ([f"{k * k}.5" if k % 5 > 1 else f"note {k}" for k in range(80)], "'note 0' is not a num"),
        ([f"{k % 30}" if k % 5 > 1 else f"ask {'x' * (k % 59)}" for k in range(400)], "not a num"),
        ([f"{k * k}.5" if k % 3 else f"<{k}" for k in range(80)], "'<0' is not a plain number"),
        ([f"{k * k} {['g', 'kg', 'lb', 'oz'][k % 4]}" for k in K], "is not a plain number"),
        ([f"approx. {k * k}.5" for k in K], "is not a plain number"),
        ([f"1.{k:02}D+03" for k in K], "is not a plain number"),
        ([f"{k * k:06}" for k in K], "leading zeros.*--numeric"),
        ([str(10**18 + 3 * k) for k in K], "more digits than a number holds"),
        ([f"{k}:30" if k % 2 else f"1:{k:02}:30" for k in K], "is not a time such as"),
        ([f"202401{k:02}" for k in range(1, 33)], "'20240132' is not a date"),
    ],
)
def test_a_column_of_mostly_numbers_is_never_left_out(command, cells, cause):
    rows = np.arange(len(cells))
    write("data", {"x": cells, "z": np.sin(rows), "y": np.cos(rows)})
    assert re.search(f"column 'x'.*{cause}", command("fit data --target y").error)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([f"C{k * k:04}" for k in K], None),
        ([f"{k} {['Elm Rd', 'Main St', 'Oak Ave'][k % 3]}" for k in K], None),
        ([f"10.0.0.{k}" for k in K], None),
        ([f"the {k}th remark, of {k} words" for k in K], "text"),
        ([f"PC {k % 25}0" if k % 3 == 0 else f"{k % 50}00" for k in range(200)], "category"),
        (["2009-10", "2010-11", "2011-12"] * 9, "category"),
        ([f"Jan-{k % 9 + 10}" for k in K], "category"),
        (["Market 2021", "Market 2022"] * 9, "category"),
        (["06:00", "14:00", "22:00"] * 9, "category"),
        ([f"{k % 24}:{k:02}" for k in K], "number"),
        (["200001", "200010"] * 9, "number"),
        (["07", *map(str, K * K)], "number"),
    ],
)
def test_what_only_looks_like_something_else(command, cells, kind):
    rows = np.arange(len(cells))
    write("data", {"x": cells, "z": np.sin(rows), "y": np.cos(rows)})
    assert {c["name"]: c["kind"] for c in fit(command, "data")["columns"]}.get("x") == kind


@pytest.mark.parametrize(
    "codes",
    [
        ["00417", "02981", "07116", "10452", "60338"],
        ["030", "0221", "089", "04131", "069"],
        ["1", "01", "001", "02", "002"],
        ["'007", "'012", "'100", "'101", "'350"],
        ["00417", "02981", "07116", "10452", "SW1A"],
        [str(10**18 + k) for k in range(5)],
    ],
)
def test_codes_are_categories_and_labels(command, codes):
    y = np.array([5, -3, 8, 0, 2])[K % 5] + np.sin(K)
    write("data", {"code": codes * 8, "x": np.sin(K), "y": y})
    fit(command, "data")
    assert_allclose(predicted(command, "data"), y, atol=1e-9)
    assert sorted(command("fit data --target code --json").json["classes"]) == sorted(codes)


MONTHS = [date(2021 + k // 12, k % 12 + 1, 1) for k in range(37)]
MONTH_FORMS = ["%Y-%m", "%Y/%m", "%m/%Y", "%m-%Y", "%b %Y", "%B %Y", "%b-%y", "%b-%Y", "%Y-%b"]
MONTH_FORMS += ["%Y年%m月", "%YM%m", "%Y%m", "%Y%m%d", "%Y%m%d.0", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%SZ"]
MONTH_FORMS += ["%d%b%Y", "%a, %d %b %Y %H:%M:%S GMT", "%B 1st, %Y"]


@pytest.mark.parametrize(
    ("days", "spell"),
    [
        *((MONTHS, f"{{:{form}}}".format) for form in MONTH_FORMS),
        (MONTHS[::3], lambda day: f"{day.year}Q{day.month // 3 + 1}"),
        (MONTHS[::3], lambda day: f"Q{day.month // 3 + 1} {day.year}"),
        ([date(2020, 11, 2) + timedelta(7 * k) for k in range(20)], "{:%G-W%V}".format),
    ],
)
def test_periods_and_compact_dates_are_dates(command, days, spell):
    y = [(day - days[0]).days for day in days]
    write("data", {"when": list(map(spell, days[:-1])) * 2, "y": y[:-1] * 2})
    fit(command, "data")
    write("new", {"when": [spell(days[-1]), days[-1].isoformat()]})
    assert_allclose(predicted(command, "new"), [y[-1]] * 2)


def test_compact_dates_may_be_stored_as_numbers(command):
    stamps = [int(f"{month:%Y%m%d}000000") for month in MONTHS]
    y = [(month - MONTHS[0]).days for month in MONTHS]
    pd.DataFrame({"when": stamps, "y": y}).to_parquet("data")
    fit(command, "data")
    assert_allclose(dualfit.load("model").predict({"when": np.array(stamps, float)}), y, atol=1e-9)
    assert fit(command, "data", "--numeric when")["columns"][0]["kind"] == "number"


@pytest.mark.parametrize(
    ("trained", "given", "expected"),
    [
        ("%d/%m/%Y", "24/01/15 24/01/16 24/01/17", None),
        ("%d/%m/%y", "24/01/15 24/01/16 24/01/17", None),
        ("%m/%d/%Y", "24/01/15", None),
        ("%Y-%m-%d", "24.01.15 24.01.16", None),
        ("%d/%m/%Y", "15/01/24 16/01/24", [379, 380]),
        ("%d/%m/%y", "01/02/24", [396]),
        ("%Y-%m-%d", "15.01.24", [379]),
    ],
)
def test_predict_doubts_the_dates_that_fit_doubts(command, trained, given, expected):
    days = [date(2023, 1, 1) + timedelta(9 * k) for k in range(40)]
    write("data", {"day": [day.strftime(trained) for day in days], "y": 9 * K})
    fit(command, "data")
    write("new", {"day": given.split()})
    if expected:
        assert_allclose(predicted(command, "new"), expected)
        return
    assert "whether the year comes first" in command("predict model new").error
    assert command("predict model new --day-first").status == 0
    with pytest.raises(ValueError, match="whether the year comes first"):
        dualfit.load("model").predict({"day": given.split()})


def test_a_later_file_with_short_years_is_doubted_too(command, monkeypatch):
    monkeypatch.setattr("dualfit.files.table_files.MOST_HEAD_ROWS", 3)
    write("1.csv", {"day": ["13/01/2024", "14/01/2024", "15/01/2024"], "y": [1.5, 2.5, 3.5]})
    write("2.csv", {"day": ["24/01/16", "24/01/17"], "y": [4.5, 5.5]})
    assert re.search("2.csv, line 2.*the year", command("fit '*.csv' --target y").error)


@pytest.mark.parametrize("trained", ["s", "ns", "text"])
def test_durations_count_whatever_their_unit(command, trained):
    seconds = K * K * 997 - 5000
    spans = pd.to_timedelta(seconds, "s")
    forms = {unit: spans.as_unit(unit) for unit in ("s", "ms", "us", "ns")}
    forms["text"] = spans.astype(str)
    pd.DataFrame({"wait": forms[trained], "y": 2.0 * seconds}).to_parquet("data")
    fit(command, "data")
    model = dualfit.load("model")
    for cells in forms.values():
        pd.DataFrame({"wait": cells}).to_parquet("new")
        assert_allclose(predicted(command, "new"), 2 * seconds)
        assert_allclose(model.predict(pl.read_parquet("new")), 2 * seconds)
    with pytest.raises(ValueError, match="is not a time such as"):
        model.predict({"wait": seconds})


def test_times_and_targets_in_files_of_several_units(command):
    for number, (unit, kind) in enumerate([("ms", pa.time32("ms")), ("ns", pa.time64("ns"))]):
        minutes = range(number, 60, 3)
        columns = {
            "clock": pa.array([time(9, minute) for minute in minutes], kind),
            "y": pa.array([timedelta(minutes=m / 8) for m in minutes], pa.duration(unit)),
        }
        parquet.write_table(pa.table(columns), f"{number}.parquet")
    assert fit(command, "'*.parquet'")["target_remarks"] == ["in seconds"]
    assert_allclose(dualfit.load("model").predict({"clock": ["09:08:00"]}), [60])
    assert "\n0:00:07.5," in command("predict model 1.parquet --keep y").out


def test_timestamps_as_categories_match_whatever_their_unit(command):
    days = pd.to_datetime(["2024-01-01", "2024-01-02 12:00", "2024-01-05"] * 5, format="ISO8601")
    pd.DataFrame({"day": days.as_unit("ns"), "y": [1.5, 9, 2] * 5}).to_parquet("data")
    fit(command, "data", "--categorical day")
    assert_allclose(dualfit.load("model").predict({"day": days.as_unit("ms")[:3]}), [1.5, 9, 2])


@pytest.mark.parametrize(("first", "scale"), [("123456789012345678", 0), ("-0.0000000010", 10)])
def test_decimals_keep_their_digits(command, first, scale):
    kept = [Decimal(first) + Decimal(k).scaleb(-scale) for k in range(40)]
    prices = [Decimal(f"{value:.2f}") for value in AMOUNTS]
    columns = {"id": pa.array(kept, pa.decimal128(38, scale)), "x": prices, "y": 2 * AMOUNTS}
    parquet.write_table(pa.table(columns), "data")
    left_out = fit(command, "data", "--ignore id" if scale else "")["left_out"]
    assert [column["name"] for column in left_out] == ["id"]
    command("predict model data --keep id -o out")
    written = pd.read_csv(Path("out"), dtype={"id": str})
    assert written["id"].tolist() == [f"{value:f}" for value in kept]
    assert_allclose(written["prediction"], 2 * AMOUNTS)
