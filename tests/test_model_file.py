import json
import pickle
import re
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import FOLDER, INPUTS, LABELS, MODELS, VALUES, X, answers
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import dualfit
from dualfit.cli import report
from dualfit.files import model_file

SAVED = sorted(FOLDER.glob("*/*.dualfit"))


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_is_whole_and_predicts_identically(name, tmp_path):
    make, data = MODELS[name]
    dualfit.save(model := make(), tmp_path / "first")
    dualfit.save(loaded := dualfit.load(tmp_path / "first"), tmp_path / "second")
    assert answers(loaded, data) == answers(model, data)
    assert vars(loaded).keys() == vars(model).keys()
    assert repr(loaded) == repr(model)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_files_of_every_release_open(path, command):
    expected = json.loads(path.with_suffix(".json").read_text())
    found = answers(dualfit.load(path), expected.pop("input"))
    assert found.keys() == expected.keys()
    for method, values in expected.items():
        is_float = np.asarray(values).dtype.kind == "f"
        assert found[method] == (pytest.approx(np.array(values), abs=1e-10) if is_float else values)
    assert "Certificate" in command(f"inspect {path}").out


def test_every_kind_of_model_has_a_file_of_this_version():
    assert {path.stem for path in SAVED if path.parent.name == str(model_file.VERSION)} == set(
        MODELS
    )


def test_saved_models_go_on_learning_and_explaining():
    first, second = (
        dualfit.load(FOLDER / "1/Ridge.dualfit"),
        dualfit.load(FOLDER / "1/LinearRegression.dualfit"),
    )
    both = dualfit.Ridge().fit(np.vstack([X, X**2]), np.tile(VALUES, 2))
    assert_allclose(first.partial_fit(X**2, VALUES).coef_, both.coef_)
    assert_allclose(
        second.summary().std_error, dualfit.LinearRegression().fit(X, VALUES).summary().std_error
    )
    path = dualfit.load(FOLDER / "1/leave-one-out.dualfit")
    assert_allclose(path.coef_path_[1], dualfit.Ridge(path.alphas_[1]).fit(X, VALUES).coef_)


def test_what_is_not_plain_data(tmp_path):
    (path := tmp_path / "model").write_text("old")
    with pytest.raises(TypeError, match="plain data only"):
        dualfit.save(dualfit.SVC(kernel=lambda A, B: A @ B.T).fit(X, LABELS), path)
    with pytest.raises(TypeError, match="not a Pipeline"):
        dualfit.save(make_pipeline(dualfit.Ridge()).fit(X, VALUES), path)
    with pytest.raises(NotFittedError):
        dualfit.save(dualfit.Ridge(), path)
    assert path.read_text() == "old"
    model = dualfit.SVCCV([1], [1], scoring=lambda *_: 0.5).fit(X, LABELS)
    with pytest.warns(UserWarning, match="scoring is not plain data"):
        dualfit.save(model, path)
    assert_array_equal(dualfit.load(path).predict(X), model.predict(X))


def rewritten(source, target, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return target


def test_other_files_are_named_for_what_they_are(tmp_path, monkeypatch):
    source, path = FOLDER / "1/SVC.dualfit", tmp_path / "model"
    for content, cause in [
        (b"", "not a dualfit"),
        (pickle.dumps([]), "not a dualfit"),
        (b"svm_type c_svc", "LIBSVM model"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=cause):
            dualfit.load(path)
    with pytest.raises(ValueError, match=r"version 99, but .* Upgrade"):
        dualfit.load(
            rewritten(source, path, lambda _, data: data.replace(b'"version":1', b'"version":99'))
        )
    with pytest.raises(ValueError, match="larger than the whole"):
        dualfit.load(
            rewritten(source, path, lambda _, data: data + b" " * 10**6, zipfile.ZIP_DEFLATED)
        )
    with pytest.raises(ValueError, match="wrong length"):
        dualfit.load(
            rewritten(
                source, path, lambda _, data: data.replace(b"(3,), }         ", b"(9999999999,), }")
            )
        )
    model = dualfit.load(source)
    monkeypatch.setattr(model_file, "LARGEST_FILE", 1000)
    for action in (lambda: dualfit.load(source), lambda: dualfit.save(model, path)):
        with pytest.raises(ValueError, match="The limit is"):
            action()


def test_damage_is_refused_or_harmless(tmp_path, rng):
    whole, path = (FOLDER / "1/probability.dualfit").read_bytes(), tmp_path / "model"
    expected, refusals = answers(dualfit.load(FOLDER / "1/probability.dualfit"), "frame"), 0
    for place in rng.integers(len(whole), size=150):
        for content in (
            whole[:place],
            whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :],
        ):
            path.write_bytes(content)
            try:
                model = dualfit.load(path)
            except ValueError as error:
                refusals += str(error).startswith(str(path))
            else:
                assert answers(model, "frame") == expected
    assert refusals > 250


VALUE = re.compile(
    rb'(?<=[:,\[])(-?[\d.]+(e-?\d+)?|null|true|false|"[^"]*"|\{"array":\d+\})(?=[,\]}])'
)
EDITS = [
    b"0",
    b"-1",
    b"2",
    b"1e300",
    b"99999999999",
    b"null",
    b'"rbf"',
    b"[]",
    *(b'{"array":%d}' % k for k in range(8)),
]


@given(st.sampled_from(SAVED), st.integers(0, 500), st.sampled_from(EDITS))
@pytest.mark.filterwarnings("ignore")
def test_an_edited_file_works_or_gives_a_clean_error(tmp_path_factory, source, place, value):
    def edit(name, data):
        spots = list(VALUE.finditer(data)) if name == "model.json" else None
        start, stop = spots[place % len(spots)].span() if spots else (0, 0)
        return data[:start] + value * bool(spots) + data[stop:]

    path = rewritten(source, tmp_path_factory.getbasetemp() / "edited", edit)
    data = INPUTS[json.loads(source.with_suffix(".json").read_text())["input"]]
    try:
        predicted = (model := dualfit.load(path)).predict(data)
        report.describe(model)
    except ValueError:
        return
    assert len(predicted) == 18
