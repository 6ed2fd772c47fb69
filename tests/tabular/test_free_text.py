"""Free text becomes TF-IDF features, and identifiers and rare categories do not become columns."""

import lzma
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dualfit
from dualfit.files.delimited import Dialect
from dualfit.files.table_files import TableFiles
from dualfit.tabular import dataset, identifiers, kinds, text
from dualfit.tabular.encoder import Encoder, Scaling
from dualfit.tabular.reader import Roles
from dualfit.tabular.table import Spelling, Table

K = np.arange(120)
ENGLISH = (
    " ",
    ["the", "parcel", "came", "on", "time", "with", "a", "box", "and", "cable"],
    ["broken", "lovely"],
)
SCRIPTS = {
    "English": ENGLISH,
    "Chinese": (
        "",
        ["这个", "手机", "快递", "今天", "收到", "包装", "客服", "价格"],
        ["失望", "满意"],
    ),
    "Japanese": (
        "",
        ["この", "カメラ", "は", "今日", "届き", "ました", "箱", "と"],
        ["残念", "最高"],
    ),
    "Thai": ("", ["สินค้า", "วันนี้", "ได้รับ", "กล่อง", "ราคา", "ร้าน"], ["แย่", "ชอบ"]),
    "Hindi": (" ", ["यह", "फ़ोन", "आज", "मिला", "डिब्बा", "कीमत"], ["ख़राब", "अच्छा"]),
    "mixed": (
        "",
        ["这个", "iPhone", "快递", "USB", "收到", "包装", "客服", "价格"],
        ["失望", "OK啦"],
    ),
}
RIDGE = "--model ridge --set alpha=0.01"


def reviews(script=ENGLISH, seed=0):
    """Return filler around one telling word, which is the second in odd rows."""
    space, filler, telling = script
    rng = np.random.default_rng(seed)
    return [space.join([*rng.choice(filler, 4), telling[k % 2], *rng.choice(filler, 4)]) for k in K]


def fit(command, columns, flags=RIDGE):
    pd.DataFrame(columns).to_csv("data", index=False)
    return command(f"fit data --target y -o model --json {flags}").json


def documents(*cells):
    return text.Documents(pa.array(cells, pa.large_string()))


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_telling_word_is_found_in_any_script(command, script):
    found = fit(command, {"x": reviews(SCRIPTS[script]), "y": K % 2})
    assert found["columns"][0]["kind"] == "text"
    predicted = dualfit.load("model").predict({"x": reviews(SCRIPTS[script], seed=1)})
    assert_array_equal(predicted > 0.5, K % 2)


@pytest.mark.parametrize(
    ("cell", "terms"),
    [
        ("ＣＡＬＬ 08452810075!", ["!", "0" * 11, "0" * 11 + " !", "call", "call " + "0" * 11]),
        ("很好USB", ["usb", "好", "好 usb", "很", "很好"]),
        ("ไม่ดี", ["ดี", "ไม่", "ไม่ดี"]),
        ("अच्छा", ["अच्छा"]),
        ("...", []),
    ],
)
def test_terms(cell, terms):
    assert text.Vocabulary.learn(documents(cell, cell), np.arange(2), 1.0).names == terms


def test_weights_follow_the_formula_and_only_the_training_rows(monkeypatch):
    cells = documents("a, a, b", "b c a", "c", "b", "c c d", "d", "")
    vocabulary = text.Vocabulary.learn(cells, np.arange(4), 1.0)
    assert vocabulary.terms == ["a", "b", "c"]
    idf = 1 + np.log(5 / np.array([3, 4, 3]))
    first = np.array([1 + np.log(2), 1, 0]) * idf
    expected = [first / np.linalg.norm(first), [0, 0, 1], [0, 0, 0], [0, 0, 0]]
    assert_allclose(vocabulary.encode(cells, np.array([0, 4, 5, 6])).toarray(), expected)
    monkeypatch.setattr(text, "MOST_TERMS", 2)
    assert text.Vocabulary.learn(cells, np.arange(4), 1.0).terms == ["a", "b"]


def test_several_texts_beside_numbers_and_categories(command):
    frame = pd.DataFrame({"body": reviews(), "size": np.sin(K), "shop": np.where(K % 3, "A", "B")})
    frame["title"] = np.roll(reviews(SCRIPTS["Chinese"]), 1)
    frame.loc[0, "body"] += " zyzzyva"
    frame.loc[1::10, "title"] = None
    frame["y"] = 5 * (K % 2) + 3 * frame["size"] + (frame.shop == "A")
    found = fit(command, frame, "--model ridge --set alpha=0.01,0.1")
    assert [column["missing"] for column in found["columns"]] == [0, 0, 0, 12]
    assert found["held_out"]["r2"] > 0.95  # the other columns alone explain under half
    assert b"zyzzyva" not in Path("model").read_bytes()
    model = dualfit.load("model")
    coef = dict(zip(model.feature_names, model.coefficients()[0][0], strict=True))
    assert coef["size"] == pytest.approx(3, abs=0.1)
    assert coef["body: lovely"] > 0 > coef["body: broken"]
    assert "body: lovely" in command("inspect model").out
    expected = model.predict(frame)
    assert_allclose(np.array(command("predict model data").out.split()[1:], float), expected)
    assert_allclose(model.predict(pl.from_pandas(frame)), expected)
    assert_allclose(model.predict(frame[1:2].assign(title=np.nan)), expected[1:2])


def test_many_numbers_do_not_drown_the_text_in_a_kernel(command, rng):
    frame = pd.DataFrame(rng.normal(size=(len(K), 16))).add_prefix("n").assign(x=reviews(), y=K % 2)
    fit(command, frame, "--model svc --set C=10 --holdout 0")
    model = dualfit.load("model")
    X = model.transform(frame).toarray()
    assert_allclose((X[:, 16:] ** 2).sum(), (X[:, :16] ** 2).sum())
    new = frame.assign(x=np.roll(reviews(seed=1), 1))
    assert np.mean(model.predict(new) == 1 - frame.y) > 0.8


def test_a_streamed_table_gives_the_same_model(command, monkeypatch):
    frame = pd.DataFrame({"x": reviews(), "z": np.sin(K), "y": K % 2 + np.sin(K)})
    fit(command, frame, f"{RIDGE} --holdout 0")
    frame[:50].to_csv("1.csv", index=False)
    frame[50:].to_csv("2.csv", index=False)
    monkeypatch.setattr("dualfit.tabular.training.STREAMED_BYTES", 0)
    found = command(f"fit '*.csv' --target y {RIDGE} --holdout 0 -o streamed --json").json
    assert found["pieces"] == 2
    expected = dualfit.load("model").predict(frame)
    assert_allclose(dualfit.load("streamed").predict(frame), expected, atol=1e-3)
    assert command(f"fit '*.csv' --target y {RIDGE} --json").json["held_out"]["r2"] > 0.95


def test_the_user_may_force_or_forbid_text(command):
    columns = {"tags": [f"t{k % 5};u{k}" for k in K], "x": reviews(), "y": K % 5}
    found = fit(command, columns, f"{RIDGE} --text tags --categorical x")
    assert [column["kind"] for column in found["columns"]] == ["text", "category"]
    pd.DataFrame({"x": [f"w{k}" for k in K], "y": K}).to_csv("data", index=False)
    assert "No word of 'x' is in two" in command("fit data --target y --text x").error


def test_quotation_marks_between_tabs_may_be_text(command):
    cells = ['"Hi" she said', '"never closed', *reviews()[2:]]
    Path("data").write_text("y\tx\n" + "".join(f"{k % 2}\t{cells[k]}\n" for k in K))
    assert command(f"fit data --target y {RIDGE} --json").json["rows"] == len(K)


def test_text_may_have_lines_with_as_many_commas_as_a_row(command):
    cells = [*reviews()[:-1], "Dear all,\nwell, it is lovely\nThanks"]
    assert fit(command, {"x": cells, "y": K % 2})["rows"] == len(K)


def test_sms_spam(command, data_folder):
    lines = lzma.decompress((data_folder / "text/sms_spam.tsv.xz").read_bytes()).splitlines()
    Path("data").write_bytes(b"\n".join(lines[:2000]))
    found = command("fit data --no-header --target column1 --model linear-svc --json").json
    assert found["held_out"]["balanced_accuracy"] > 0.93


THRICE = K // 3


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("customer_id", 1000 + 7 * THRICE, None),
        ("Order No", [f"{k * 37:06}" for k in THRICE], None),
        ("CustomerID", [f"C-{k}" for k in THRICE], None),
        ("ticket", [f"PC {k}7" for k in THRICE], None),
        ("contact", [f"box{k}@example.org" for k in THRICE], None),
        ("page", [f"https://example.org/a-long-path/to-the/page-{k}" for k in THRICE], None),
        ("x", [f"Family{k}, Mr. Given Middle" for k in K], None),
        ("姓名", ["甲乙" + chr(0x4E00 + k) for k in THRICE], None),
        ("customer_id", [f"C-{k % 6}" for k in K], "category"),
        ("model", [f"Mark {chr(65 + k % 20)}{k}" for k in THRICE], "category"),
        ("heat index", 60 + THRICE, "number"),
        ("answer", [f"I agree with this in {k % 4} of the cases" for k in K], "category"),
        ("title", [f"Steel Kettle{k}" for k in K], "text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_identifiers_are_neither_text_nor_categories(name, cells, kind):
    column = Table.of_frame({name: cells}, Spelling(), [name]).column(name)
    assert kinds.read_as(column, is_alone=False).kind == kind


def test_rare_categories_are_pooled_and_common_ones_stay_useful(command):
    common = np.repeat(np.arange(150), 8)
    area = [*(f"AB{k}" for k in common), *(f"once{k}" for k in range(300))]
    columns = {"area": area, "y": [*np.sin(common), *np.zeros(300)]}
    found = fit(command, columns)
    assert (found["encoded_columns"], found["columns"][0]["pooled"]) == (150, 300)
    assert found["held_out"]["r2"] > 0.98
    assert b"once" not in Path("model").read_bytes()
    assert fit(command, columns, f"{RIDGE} --categorical area")["encoded_columns"] == 450


@pytest.mark.parametrize(
    ("name", "counts", "fewest"),
    [
        ("x", [1] * 100, 1),
        ("x", [3] * 500, 2),
        ("x", [3] * 2000, 10),
        ("postcode", [3] * 2000, 2),
        ("x", [3] * 2000 + [100] * 100, 2),
    ],
)
def test_only_what_looks_like_an_identifier_needs_many_rows(name, counts, fewest):
    assert identifiers.fewest_rows(name, np.array(counts)) == fewest


def test_thousands_of_values_with_few_rows_each_are_left_out(command):
    rows = np.arange(3600)
    found = fit(command, {"x": [f"k{k // 3}" for k in rows], "z": np.sin(rows), "y": rows % 7})
    assert found["encoded_columns"] == 1
    assert "an identifier" in found["left_out"][0]["reason"]


def test_held_out_rows_do_not_make_a_category_common(command):
    pd.DataFrame({"x": [f"k{k // 2:03}" for k in range(240)], "y": 1}).to_csv("data", index=False)
    with TableFiles(Path("data"), Dialect()) as source:
        data = dataset.read(source, source.head(), Roles("y"))
    encoder = Encoder.learn(data.records, np.arange(5), data.schema, Scaling(True, True))
    assert np.flatnonzero(encoder.seen).tolist() == [0, 1]
