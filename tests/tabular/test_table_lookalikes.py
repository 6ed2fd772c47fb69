"""An ordinary table is not mistaken for one with money, months, codes, row names or totals."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from exact_tables import fit, predicted, write
from numpy.testing import assert_allclose

K = np.arange(40)
GRADES = [f"{grade}{sign}" for grade in range(1, 7) for sign in ("+", "", "-")]
MARKED = [
    GRADES,
    ["1", "1-", "2", "2-"],
    ["0", "1", "2", "3+"],
    ["0", "1", "2"] * 7 + ["3+"],
    ["18-", "18", "65+"],
    ["18-", "30", "65"],
    ["(1)", "(2)", "(3)"],
    [f"({k})" for k in K],
    ["CAD100", "CAD200", "CAD300"],
    ["CAD-100", "USD-100", "CAD-250"],
]
OTHER_LEVELS = [
    ["Jan 15", "Feb 15", "Mar 20", "Dec 25", "Jul 04"],
    ["Jan-15", "Dec-25", "Jul-04"],
    ["Jan 15", "Feb 15", "Mar 15"],
    [f"{hour:02}:00" for hour in range(24)],
    [f"{hour:02}:00:00" for hour in range(24)],
    [f"{k // 2}:{k % 2 * 30:02}" for k in range(48)],
    [f"{2101 + k:05}" for k in K],
    [f"{150 + k:04}" for k in K],
    [f"Group({k})" for k in K],
]


@pytest.mark.parametrize("levels", MARKED + OTHER_LEVELS)
def test_each_level_has_its_own_effect(command, rng, levels):
    effects = dict(zip(levels, rng.normal(size=len(levels)), strict=True))
    y = [effects[level] for level in levels * 6]
    write("data", {"v": levels * 6, "y": y})
    fit(command, "data")
    assert_allclose(predicted(command, "data"), y, atol=1e-8)


@pytest.mark.parametrize("levels", MARKED)
def test_marked_targets_are_labels(command, levels):
    write("data", {"x": np.sin(np.arange(6 * len(levels))), "y": levels * 6})
    assert set(command("fit data --target y --json").json["classes"]) == set(levels)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["(50.00)", "20.00", "75.00"] * 9, [-50, 20, 75] * 9),
        ([f"({k * 7})" if k % 2 else k * 7 for k in K], K * 7 * (-1) ** K),
        (["CAD100.50", "CAD200", "CAD70"] * 9, [100.5, 200, 70] * 9),
        ([f"{k * 7 % 360:03}" for k in range(200)] * 2, [k * 7 % 360 for k in range(200)] * 2),
        ([f"{k % 24:02}{k:02}" for k in K], K % 24 * 100 + K),
        ([f"{k * 2}:{k:02}.456" for k in K], 121 * K + 0.456),
    ],
)
def test_quantities_are_numbers(command, cells, values):
    write("data", {"v": cells, "y": 2.0 * np.array(values)})
    assert fit(command, "data")["coefficients"]["value"]["features"] == {"v": pytest.approx(2)}


def test_padded_numbers_are_a_quantity_unless_named_as_codes(command):
    x = np.arange(360) * 7 % 90
    write("data", {"x": x, "y": [f"{value:02}" for value in x], "zip": [f"{k:03}" for k in x]})
    found = command("fit data --target y --json").json
    assert found["chosen_because"] == "the target is a number"
    assert [column["kind"] for column in found["columns"]] == ["number", "category"]


@pytest.mark.parametrize(
    "form", ["1_{0:03}_567", "np.float64({0}.5)", "tensor(-{0}.25)", "{0}.5 ({0}.1, 99.9)", "{0}/7"]
)
def test_numbers_in_other_forms_are_not_free_text(command, form):
    write("data", {"v": list(map(form.format, K)), "x": np.sin(K), "y": np.cos(K)})
    assert re.search("column 'v'.*is not a plain number", command("fit data --target y").error)


@pytest.mark.parametrize("text", ['v\n"$1,200"\n$500\n', "v\n$1,200\n$500\n", 'v\n"1,200"\n500\n'])
def test_a_lone_column_has_the_thousands_of_training(command, text):
    write("data", {"v": [f"${k * k * 3:,}" for k in K], "y": 6.0 * K * K})
    fit(command, "data")
    Path("new").write_text(text)
    assert_allclose(predicted(command, "new"), [2400, 1000])


@pytest.fixture
def model(command):
    """It predicts 2v + w."""
    write("data", {"v": K * K % 13, "w": np.sin(K), "y": 2 * (K * K % 13) + np.sin(K)})
    fit(command, "data")


@pytest.mark.parametrize(
    "text",
    [
        "v,w\n1,1,9\n",
        "v,w\n1,1,9\n2,2,9\n",
        "v,w\n1,5,7\n2,5,8\n",
        "v;w\n1;1;9\n2;2;8\n",
        "v w\n1 1 9\n2 2 8\n",
        '"v","w"\n"1","1.5","9.5"\n',
        'name,v,w\n"Ann",1,5,7\n"Bob",2,5,8\n',
        "name;v;w\nAnn;1;5;7\nBob;2;5;8\n",
    ],
)
def test_an_extra_cell_shifts_no_column(command, model, text):
    Path("new").write_text(text)
    assert re.search("line 2: the header has.*row.names", command("predict model new").error)


@pytest.mark.parametrize("text", ['"v","w"\n"1",3,4\n"2",5,6\n', "v;w\nAnn;3;4\nBob;5;6\n"])
def test_predict_says_that_it_leaves_out_row_names(command, model, text):
    Path("new").write_text(text)
    assert_allclose(predicted(command, "new"), [10, 16])
    assert "Left out the first cell" in command("predict model new -o out").out
    assert command("predict model new -o out --json").json["left_out"] == ["row.names"]


def test_the_header_may_name_the_row_names(command, model):
    Path("new").write_text("row.names,v,w\n1,1,9\n2,2,9\n")
    assert_allclose(predicted(command, "new"), [11, 13])


@pytest.mark.parametrize("form", ["{0},{1},5", "n{0},{1},{0}", "{0};{1};9", "{2};{1};{0}"])
def test_fit_takes_no_split_or_stray_cell_for_row_names(command, form):
    rows = [form.format(k + 1, k * k % 13, 3 * k) for k in K]
    Path("data").write_text("\n".join(["v;y" if ";" in form else "v,y", *rows]))
    assert "line 2: the header has 2 cells" in command("fit data --target y").error


@pytest.mark.parametrize(
    ("v", "w"), [([1, 1, 1, 1, 4], [2, 1, 1, 1, 5]), ([5] * 20 + [100, 200], [0] * 20 + [0, 1])]
)
def test_rows_may_add_up_by_chance(command, model, v, w):
    y = 2 * np.array(v) + w
    write("new", {"v": v, "w": w, "y": y})
    assert_allclose(predicted(command, "new"), y)
    if len(v) == 5:
        assert fit(command, "new")["rows"] == 5


def test_a_name_from_training_announces_no_total(command):
    write("data", {"firm": ["Total", "Shell"] * 20, "v": np.sin(K), "y": 2 * np.sin(K)})
    fit(command, "data")
    write("new", {"firm": ["Shell", "Shell", "Total"], "v": [1, 2, 3]})
    assert_allclose(predicted(command, "new"), [2, 4, 6])


def test_an_observation_that_looks_like_a_total_may_be_moved(command):
    frame = pd.DataFrame({"v": [*(K * K % 13), (K * K % 13).sum()]}).assign(y=lambda f: 2.5 * f.v)
    write("data", frame)
    assert "--keep-totals" in command("fit data --target y").error
    write("data", pd.concat([frame[:20], frame[40:], frame[20:40]]))
    assert fit(command, "data")["rows"] == 41
