import io
import json
import pickle
import re
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import FOLDER, INPUTS, LABELS, MODELS, VALUES, X, answers
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import dualfit
from dualfit.cli.description import describe
from dualfit.files import model_file
from dualfit.runtime.status import Status

SAVED = sorted(FOLDER.glob("*/*.dualfit"))


def public(model):
    return {name for name in vars(model) if not name.startswith("_")}


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_is_whole_and_predicts_identically(name, tmp_path):
    make, data = MODELS[name]
    dualfit.save(model := make(), tmp_path / "first")
    dualfit.save(loaded := dualfit.load(tmp_path / "first"), tmp_path / "second")
    assert answers(loaded, data) == answers(model, data)
    assert public(loaded) == public(model)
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


def assert_holds(found, packed, archive):
    """Compare a value with the JSON of version 1, read here without dualfit's help."""
    match packed:
        case {"array": number}:
            assert_array_equal(
                found, np.load(io.BytesIO(archive.read(f"{number}.npy"))), strict=True
            )
        case {"sparse": kind, "parts": parts}:
            assert type(found).__name__ == kind
            assert_holds([found.data, found.indices, found.indptr], parts, archive)
        case {"estimator": name, "parameters": parameters, "state": state}:
            assert type(found).__name__ == name
            shown = {key: value for key, value in state.items() if not key.startswith("_")}
            assert_holds(found, {"fields": parameters | shown}, archive)
        case {"fields": fields}:
            for name, value in fields.items():
                assert_holds(getattr(found, name), value, archive)
        case {"dict": pairs}:
            assert_holds([list(pair) for pair in found.items()], pairs, archive)
        case {"objects": list(items)} | {"tuple": list(items)} | list(items):
            for one, item in zip(found, items, strict=True):
                assert_holds(one, item, archive)
        case {"scalar": _, "value": value}:
            assert_holds(found, value, archive)
        case {"float": text}:
            assert str(found) == text
        case _:
            assert found == packed


@pytest.mark.parametrize("path", sorted(FOLDER.glob("1/*.dualfit")), ids=lambda path: path.stem)
def test_version_1_keeps_all_that_it_held_even_when_saved_again(path, tmp_path):
    dualfit.save(dualfit.load(path), tmp_path / "again")
    with zipfile.ZipFile(path) as archive:
        packed = json.loads(archive.read("model.json"))["model"]
        assert_holds(dualfit.load(tmp_path / "again"), packed, archive)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("2/*.dualfit")), ids=lambda path: path.stem)
def test_the_format_has_no_private_names(path):
    with zipfile.ZipFile(path) as archive:
        assert not re.search(rb'"_\w+":', archive.read("model.json"))


def test_attributes_that_a_user_adds_are_kept(tmp_path):
    model = dualfit.Lasso(0.1).fit(X, VALUES)
    model.trained_on_ = "March"
    dualfit.save(model, tmp_path / "model")
    assert dualfit.load(tmp_path / "model").trained_on_ == "March"


def test_every_kind_of_model_has_a_file_of_this_version():
    assert {path.stem for path in SAVED if path.parent.name == str(model_file.VERSION)} == set(
        MODELS
    )


def test_saved_models_go_on_learning_and_explaining():
    first = dualfit.load(FOLDER / "1/Ridge.dualfit")
    second = dualfit.load(FOLDER / "1/LinearRegression.dualfit")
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
    assert dualfit.load(path).best_estimator_.probA_.size == 0
    model.best_estimator_.intercept_[0] = np.nan
    with pytest.raises(ValueError, match="cannot be saved: its intercept"):
        dualfit.save(model.best_estimator_, path)


def rewritten(source, target, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return target


@pytest.mark.parametrize("status", list(Status))
def test_a_saved_model_keeps_its_status_and_method(status, tmp_path):
    model = dualfit.Ridge().fit(X, VALUES)
    model.certificate_ = replace(model.certificate_, status=status, method="cholesky+qr")
    dualfit.save(model, tmp_path / "model")
    loaded = dualfit.load(tmp_path / "model").certificate_
    assert loaded.status is status
    assert loaded.method == "cholesky+qr"
    assert loaded == model.certificate_


def with_certificate(folder, **changes):
    """Save a converged model, and edit its certificate's fields. None removes one."""

    def edit(name, data):
        if name != "model.json":
            return data
        document = json.loads(data)
        record = document["model"]["fitted"]["fields"]["certificate"]
        fields = record["fields"] | changes
        record["fields"] = {key: value for key, value in fields.items() if value is not None}
        return json.dumps(document)

    dualfit.save(dualfit.Ridge().fit(X, VALUES), folder / "model")
    return rewritten(folder / "model", folder / "edited", edit)


@pytest.mark.parametrize(("converged", "status"), [(True, "converged"), (False, "unknown")])
def test_a_file_without_a_status_says_only_whether_it_converged(converged, status, tmp_path):
    path = with_certificate(tmp_path, converged=converged, status=None, method=None)
    certificate = dualfit.load(path).certificate_
    assert certificate.status == status
    assert certificate.converged == converged
    assert certificate.method == ""


@pytest.mark.parametrize(
    "changes",
    [
        {"status": "finished"},
        {"status": ""},
        {"status": 0},
        {"status": ["converged"]},
        {"status": "stalled"},
        {"converged": False},
        {"method": 3},
    ],
    ids=str,
)
def test_an_edited_status_or_method_is_refused(changes, tmp_path):
    with pytest.raises(ValueError, match="damaged: its certificate cannot be right"):
        dualfit.load(with_certificate(tmp_path, **changes))


def test_inspect_names_the_method_if_the_file_does(tmp_path, command):
    path = with_certificate(tmp_path, method="cholesky")
    assert re.search(r"^Method +cholesky\nCertificate", command(f"inspect {path}").out, re.M)
    assert command(f"inspect {path} --json").json["certificate"]["method"] == "cholesky"
    assert "Method" not in command(f"inspect {with_certificate(tmp_path, method=None)}").out


def test_other_files_are_named_for_what_they_are(tmp_path, monkeypatch):
    source = FOLDER / "1/SVC.dualfit"
    path = tmp_path / "model"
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
    whole = (FOLDER / "1/probability.dualfit").read_bytes()
    path = tmp_path / "model"
    expected = answers(dualfit.load(FOLDER / "1/probability.dualfit"), "frame")
    refusals = 0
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


def use_or_refuse(path, source):
    """Loading must name the file. After that, only X can be at fault, for its width or names."""
    data = INPUTS[json.loads(source.with_suffix(".json").read_text())["input"]]
    try:
        model = dualfit.load(path)
        refusal = ""
    except ValueError as error:
        refusal = str(error)
    if refusal:
        assert refusal.startswith(f"{path}: ")
        return
    try:
        predicted = model.predict(data)
    except ValueError as error:
        refusal = str(error)
    else:
        assert len(predicted) == 18
    assert not refusal or re.search("feature|column|overflows|break_ties|device|matrix", refusal)
    describe(model)


@given(st.sampled_from(SAVED), st.integers(0, 500), st.sampled_from(EDITS))
@pytest.mark.filterwarnings("ignore")
def test_an_edited_value_works_or_gives_a_clean_error(tmp_path_factory, source, place, value):
    def edit(name, data):
        if name != "model.json":
            return data
        spots = list(VALUE.finditer(data))
        start, stop = spots[place % len(spots)].span()
        return data[:start] + value + data[stop:]

    use_or_refuse(rewritten(source, tmp_path_factory.getbasetemp() / "edited", edit), source)


def test_a_kernel_that_is_no_name_is_refused(tmp_path):
    def edit(_, data):
        return data.replace(b'"kernel":"chi2"', b'"kernel":{"array":0}')

    with pytest.raises(ValueError, match="damaged: its kernel cannot be right"):
        dualfit.load(rewritten(FOLDER / "1/chi2.dualfit", tmp_path / "edited", edit))


def with_array(source, target, member, change):
    def edit(name, data):
        if name != member:
            return data
        np.lib.format.write_array(buffer := io.BytesIO(), change(np.load(io.BytesIO(data))), (2, 0))
        return buffer.getvalue()

    return rewritten(source, target, edit)


def with_last(value):
    return lambda array: (
        np.append(array.ravel()[:-1], value).astype(array.dtype).reshape(array.shape)
    )


ARRAY_EDITS = [
    *map(with_last, (0, -1, 10**9)),
    lambda array: array[::-1],
    lambda array: array[:-1],
    lambda array: array.T,
    lambda array: array.astype(np.float32),
    lambda array: array.astype(np.uint8),
]


@given(st.sampled_from(SAVED), st.integers(0, 50), st.sampled_from(ARRAY_EDITS))
@example(FOLDER / "1/chi2.dualfit", 2, with_last(-1))
@pytest.mark.filterwarnings("ignore")
def test_an_edited_array_works_or_gives_a_clean_error(tmp_path_factory, source, place, change):
    with zipfile.ZipFile(source) as archive:
        members = [name for name in archive.namelist() if name.endswith("npy")]
    target = tmp_path_factory.getbasetemp() / "edited"
    use_or_refuse(with_array(source, target, members[place % len(members)], change), source)


@pytest.mark.parametrize("version", ["1", "2"])
@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        (2, with_last(0), "index pointers"),
        (2, lambda starts: starts[[0, 2, 1, *range(3, len(starts))]], "index pointers"),
        (1, with_last(3), "sparse indices"),
        (1, with_last(-1), "sparse indices"),
    ],
)
def test_no_bad_index_reaches_compiled_code(tmp_path, version, part, change, cause):
    with zipfile.ZipFile(source := FOLDER / version / "sparse.dualfit") as archive:
        parts = re.search(rb'"vectors":.*?"parts":(\[.*?\])', archive.read("model.json"))[1]
    member = f"{json.loads(parts)[part]['array']}.npy"
    with pytest.raises(ValueError, match=f"its {cause} cannot be right"):
        dualfit.load(with_array(source, tmp_path / "edited", member, change))
