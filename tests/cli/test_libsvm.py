import gzip
import io
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, make_classification
from truth import blobs, kernel_matrix

import dualfit
from dualfit.files import libsvm_data

needs_libsvm = pytest.mark.skipif(not shutil.which("svm-train"), reason="needs libsvm-tools")


def libsvm(line):
    return subprocess.check_output(line.split(), text=True)


def write(path, X, y):
    dump_svmlight_file(X, y, path, zero_based=False)


def write_problem(svm_type, kernel):
    X, y = make_classification(
        240, 6, n_informative=4, n_classes=4, n_clusters_per_class=1, random_state=3
    )
    X = np.round(X / 2, 3) * (abs(X) > 0.3)
    y = np.array([7, -2, 3, 0])[y] if svm_type < 2 else X[:, 0] - X[:, 1] ** 2
    y = np.ones(len(y)) if svm_type == 2 else y
    if kernel == 4:
        K = np.column_stack([np.arange(1, 241), kernel_matrix("rbf", X, X[:160], 0.3)])
        dump_svmlight_file(K[:160], y[:160], "train")
        dump_svmlight_file(K[160:], y[160:], "test")
        return K[160:, 1:]
    write("train", X[:160], y[:160])
    write("test", X[160:], y[160:])
    return X[160:]


@needs_libsvm
@pytest.mark.parametrize("kernel", range(5))
@pytest.mark.parametrize("svm_type", range(5))
def test_each_reads_the_others_models(command, svm_type, kernel):
    X = write_problem(svm_type, kernel)
    flags = f"-s {svm_type} -t {kernel} -d 2 -r {0.5 if kernel == 1 else 0.0} -c 2 -n 0.45 -e 1e-6"
    if kernel == 3:
        flags += " -g 0.02"
    theirs = libsvm(f"svm-train {flags} train theirs")
    ours = command(f"svm-train {flags} train ours")
    assert ours.status == 0
    found = {}
    for model in ("theirs", "ours"):
        assert command(f"svm-predict test {model} a").out == libsvm(f"svm-predict test {model} b")
        found[model] = np.loadtxt("b")
        assert_allclose(np.loadtxt("a"), found[model], atol=1e-10)
        assert_allclose(dualfit.load_libsvm(model).predict(X), found[model], atol=1e-10)
    if kernel != 3 and (svm_type, kernel) != (2, 0):  # otherwise the solution is not unique
        assert_allclose(found["ours"], found["theirs"], atol=1e-3)
        results = [
            re.findall(r"(nu|C|epsilon|obj|rho) = (\S+?),?\s", text) for text in (ours.out, theirs)
        ]
        assert [name for name, _ in results[0]] == [name for name, _ in results[1]]
        assert_allclose(*([float(value) for _, value in r] for r in results), rtol=2e-3, atol=2e-3)


@needs_libsvm
@pytest.mark.parametrize("labels", [[1, -1], [-1, 1], [0, 1], [5, 2], [4, 1, 9]])
@pytest.mark.parametrize("trainer", ["ours", "theirs"])
def test_probabilities_weights_and_the_order_of_labels(command, labels, trainer):
    X, y = blobs(150, 3, classes=len(labels))
    order = np.argsort(y, kind="stable")
    X, y = X[order], np.array(labels)[y[order]]
    write("data", X, y)
    train = f"svm-train -q -b 1 -h 0 -m 50 -w{labels[1]} 3 data"
    (command if trainer == "ours" else libsvm)(train)
    command("svm-predict -b 1 data data.model a")
    libsvm("svm-predict -b 1 data data.model b")
    header = Path("a").read_text().splitlines()[0]
    assert header == Path("b").read_text().splitlines()[0]
    assert header.split()[1:] == list(map(str, [1, -1] if -1 in labels else labels))
    ours, theirs = (np.loadtxt(name, skiprows=1) for name in "ab")
    assert_allclose(ours[:, 1:], theirs[:, 1:], atol=5e-3)  # LIBSVM's coupling stops early
    assert (ours[:, 0] == y).mean() > 0.6
    columns = np.argsort(np.array(header.split()[1:], int))
    assert_allclose(
        dualfit.load_libsvm("data.model").predict_proba(X), ours[:, 1:][:, columns], atol=1e-6
    )


@needs_libsvm
def test_tied_votes_go_as_in_libsvm(command, rng):
    X, y = rng.standard_normal((600, 2)), rng.permutation(600) % 7
    write("data", X, y)
    libsvm("svm-train -q -g 2 data")
    libsvm("svm-predict data data.model out")
    model = dualfit.load_libsvm("data.model")
    assert_array_equal(model.predict(X), np.loadtxt("out"))
    assert_array_equal(model.classes_, range(7))
    model._precedence = None
    assert (model.predict(X) != np.loadtxt("out")).any()


@needs_libsvm
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid", "precomputed"])
@pytest.mark.parametrize("name", ["SVC", "NuSVC", "OneClassSVM", "SVR", "NuSVR"])
def test_estimators_export(command, name, kernel):
    X, y = blobs(90, 3, classes=2 if name == "NuSVC" else 3)
    X = kernel_matrix("rbf", X, X, 0.3) if kernel == "precomputed" else X + 3
    options = {"nu": 0.9} if name == "NuSVC" else {}
    model = getattr(dualfit, name)(kernel=kernel, gamma=0.003, **options).fit(X, y)
    dualfit.save_libsvm(model, "model")
    write("data", X, y)
    if kernel == "precomputed":
        dump_svmlight_file(np.column_stack([np.ones(90), X]), y, "data")
    libsvm("svm-predict data model out")
    assert_allclose(np.loadtxt("out"), model.predict(X), atol=1e-8)
    dualfit.save(dualfit.load_libsvm("model"), "again")
    assert_allclose(
        dualfit.load("again").predict(sparse.csr_array(X) if X.shape[1] == 3 else X),
        model.predict(X),
        atol=1e-8,
    )


@needs_libsvm
@pytest.mark.parametrize("classes", [2, 3])
def test_a_linear_model_on_huge_units_survives_the_format(command, classes):
    X, y = blobs(300, 3, classes=classes)
    write("data", X := X * [1e7, 1, 1e-2], y)
    command("svm-train -t 0 -c 100 data")
    libsvm("svm-predict data data.model out")
    assert_array_equal(np.loadtxt("out"), dualfit.SVC(kernel="linear", C=100).fit(X, y).predict(X))


@needs_libsvm
@pytest.mark.parametrize(
    ("labels", "flags"),
    [
        ([1, -1], "-w1 0"),
        ([1, -1], "-w-1 0 -t 0 -b 1"),
        ([2, 5], "-w5 0"),
        ([4, 1, 9], "-w1 0"),
        ([4, 1, 9], "-w4 0 -w9 5 -t 0"),
        ([4, 1, 9], "-w9 0 -w4 0"),
        ([4, 1, 9, 0], "-w1 0 -t 1 -b 1"),
        ([4, 1, 9, 0], "-w4 0 -w0 0"),
        ([1, -1], "-w1 0.2 -w+1 0.1"),
        ([1, -1], "-n 0 -p -1 -d -1"),
        ([1, -1], "-c 0 -s 1 -w1 -1"),
        ([1, -1], "-s 2 -c -1"),
        ([1, -1], "-c 0 -c 2 -t 0 -g -1"),
    ],
)
def test_flags_are_read_as_libsvm_reads_them(command, labels, flags):
    X, y = blobs(120, 3, classes=len(labels))
    write("train", X[:80], np.array(labels)[y[:80]])
    write("test", X[80:], np.array(labels)[y[80:]])
    libsvm(f"svm-train -e 1e-6 {flags} train theirs")
    assert command(f"svm-train -e 1e-6 {flags} train ours").status == 0
    libsvm("svm-predict test theirs expected")
    for model in ("theirs", "ours"):
        libsvm(f"svm-predict test {model} a")
        assert command(f"svm-predict test {model} b").status == 0
        for found in (np.loadtxt("a"), np.loadtxt("b"), dualfit.load_libsvm(model).predict(X[80:])):
            assert_array_equal(found, np.loadtxt("expected"))


@pytest.mark.parametrize("classes", [2, 3, 4])
def test_a_class_of_weight_zero_is_as_if_absent(command, classes):
    X, y = blobs(120, 3, classes=classes)
    write("data", X, y)
    command("svm-train -b 1 -w1 0 data")
    command("svm-predict -b 1 data data.model out")
    labels = Path("out").read_text().split()[1 : classes + 1]
    probabilities = np.loadtxt("out", skiprows=1)[:, 1:]
    assert probabilities[:, labels.index("1")].mean() < 0.01
    assert probabilities[y == 0, labels.index("0")].mean() > 0.5
    accuracy = re.search("= (.*)%", command("svm-train -v 3 -w1 0 data").out)[1]
    assert 100 / classes - 10 < float(accuracy) <= 100 * (y != 1).mean() + 1e-3


@pytest.mark.parametrize("estimates", ["", "probA\nprobB\n"])
@pytest.mark.parametrize(
    "kernel",
    [
        "linear",
        "polynomial\ndegree 3\ngamma 0.5\ncoef0 0",
        "rbf\ngamma 0.5",
        "sigmoid\ngamma 0.5\ncoef0 0",
        "precomputed",
    ],
)
def test_a_model_of_one_label_predicts_it(command, kernel, estimates):
    Path("model").write_text(
        f"svm_type c_svc\nkernel_type {kernel}\nnr_class 1\ntotal_sv 0\nrho\nlabel -3\n"
        f"{estimates}nr_sv 0\nSV\n"
    )
    Path("data").write_text("-3 1:0.5\n1 2:1\n")
    assert "50% (1/2)" in command(f"svm-predict -b {int(bool(estimates))} data model out").out
    assert Path("out").read_text() == ("labels -3\n-3 1\n-3 1\n" if estimates else "-3\n-3\n")
    dualfit.save_libsvm(dualfit.load_libsvm("model"), "again")
    dualfit.save(dualfit.load_libsvm("again"), "saved")
    assert dualfit.load("saved").predict(np.eye(2)).tolist() == [-3, -3]


def test_features_that_the_model_never_saw_still_count(command):
    X, y = blobs(60, 2)
    dualfit.save_libsvm(model := dualfit.SVC(gamma=0.5).fit(X, y), "model")
    loaded = dualfit.load_libsvm("model")
    b = model.intercept_
    wide = loaded.decision_function(np.column_stack([X, np.ones(60)]))
    assert_allclose(wide - b, np.exp(-0.5) * (model.decision_function(X) - b))
    assert_allclose(loaded.decision_function(X[:, :1]), model.decision_function(X * [1, 0]))


def test_fractional_labels_stay_apart(command):
    Path("data").write_text("1.2 1:0\n1.5 1:5\n1.2 1:1\n1.5 1:6\n")
    assert "only dualfit can read" in command("svm-train -c 10 data").words
    assert "100% (4/4)" in command("svm-predict data data.model out").out
    assert Path("out").read_text() == "1.2\n1.5\n1.2\n1.5\n"


def test_cross_validation_is_on_unseen_rows(command, rng):
    write("noise", rng.standard_normal((200, 5)), np.arange(200) % 2)
    assert (
        35
        < float(
            re.fullmatch(
                r"Cross Validation Accuracy = (.*)%\n",
                command("svm-train -v 4 -c 1e3 -g 5 noise").out,
            )[1]
        )
        < 65
    )
    write("line", X := rng.standard_normal((100, 1)), 3 * X[:, 0])
    error, correlation = re.findall(r"= (.*)", command("svm-train -v 3 -s 3 -t 0 -p 0 line").out)
    assert (float(error), float(correlation)) == pytest.approx((0, 1), abs=1e-8)
    assert not list(Path().glob("*.model"))


def test_regression_and_one_class_estimates(command, rng):
    write("data", X := rng.standard_normal((1000, 1)), X[:, 0] + rng.laplace(0, 0.3, 1000))
    command("svm-train -s 3 -t 0 -b 1 data")
    sigma = re.search("sigma=(.*)", command("svm-predict -b 1 data data.model out").out)[1]
    assert float(sigma) == pytest.approx(0.3, rel=0.1)
    command("svm-train -s 2 -b 1 -g 0.1 data")
    command("svm-predict -b 1 data data.model out")
    label, normal, outlier = np.loadtxt("out", skiprows=1).T
    assert_allclose(normal + outlier, 1)
    assert normal[label > 0].min() >= 0.5 >= normal[label < 0].max()
    assert (normal.min(), normal.max()) == (0.001, 0.999)


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("", "", "data: the file has no rows"),
        ("1 1:1\n-1 1:nan\n", "", "data, line 2: the value in '1:nan' is not a finite"),
        ("1 1:1\n\nnan 1:1\n", "", "line 3: the line must start with a finite number"),
        ("1 1:1\n-1 1:1e999\n", "", "line 2: the value in '1e999'"),
        ("1 2:1 2:1\n", "", "indices must ascend"),
        ("1 1:1 x\n", "", "'x' is not of the form"),
        ("1 2147483647:1\n", "", "beyond the limit"),
        ("1 1:1\n1 1:2\n", "", "there are 1"),
        ("1 1:1\n2 1:2\n", "-t 4", "line 1: with -t 4"),
        ("1 1:1\n2 1:2\n", "-c 0", "-c (C) must be a number above 0"),
        ("1 1:1\n2 1:2\n", "-n 0 -s 1", "-n (nu) must be a number above 0"),
        ("1 1:1\n2 1:2\n", "-n many", "-n (nu) must be a number,"),
        ("1 1:1\n2 1:2\n", "-w1 -1", "-w1 (weight) must be a number from 0"),
        ("1 1:1\n2 1:2\n", "-w1 0 -w2 0", "every label the weight 0"),
        ("1 1:1 qid:2\n", "", "'qid:2' is not of the form"),
        ("1 1:1\n2 1:2\n", "-s 5", "from 0 up to 4"),
        ("1 1:1\n2 1:2\n", "-x 1", "Unknown option -x"),
        ("1 1:1\n2 1:2\n", "data", "this is also an input"),
    ],
)
def test_bad_training_input(command, text, flags, cause):
    Path("data").write_text(text)
    assert cause in command(f"svm-train {flags} data").error
    assert [path.name for path in Path().iterdir()] == ["data"]


def test_files_as_people_save_them_and_the_largest_index(command):
    clean = "1 1:0.5 2147483646:1\n-1 2:2\n1 1:1\n-1\n"
    Path("clean").write_text(clean)
    messy = "\ufeff# rows\r\n+1\t1:.5  2147483646:1.0 \r\n\r\n-1 2:2e0 # two\r1 1:+1\n-1.0"
    Path("messy").write_bytes(gzip.compress(messy.encode()))
    for kernel in (0, 2):
        assert (
            command(f"svm-train -t {kernel} -g 1 -c 99 clean").out
            == command(f"svm-train -t {kernel} -g 1 -c 99 messy").out
        )
        assert Path("clean.model").read_text() == Path("messy.model").read_text()
        assert "100%" in command("svm-predict messy clean.model out").out


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1),
    st.sampled_from(["r", ".3f", ".15g", "+.20E"]),
)
def test_numbers_are_read_to_the_last_bit(values, form):
    words = [repr(value) if form == "r" else format(value, form) for value in values]
    words = [word for word in words if np.isfinite(float(word))] or ["0"]
    text = "".join(f"{word} 3:{word}\n" for word in words).encode()
    labels, X, _ = libsvm_data.joined(libsvm_data.blocks(io.BytesIO(text), "text"))
    assert labels[:, 0].tolist() == X.data.tolist() == list(map(float, words))


def test_lines_are_counted_across_blocks(monkeypatch):
    monkeypatch.setattr(libsvm_data, "BLOCK_BYTES", 10)
    with pytest.raises(ValueError, match="line 41:"):
        list(libsvm_data.blocks(io.BytesIO(b"1 1:2\r\n\n" * 20 + b"1 :\n"), "text"))


@pytest.fixture(scope="module")
def model_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("libsvm") / "model"
    dualfit.save_libsvm(
        dualfit.SVC(kernel="poly", probability=True).fit(*blobs(15, 2, classes=3)), path
    )
    return path, path.read_text()


WORDS = [
    "",
    "\n",
    "-1",
    "0",
    "1.5",
    "nan",
    "1e308",
    "99999999999",
    "2147483646",
    "0:1",
    "SV",
    "linear",
    "precomputed",
    "one_class",
    "\0",
]


@given(st.lists(st.tuples(st.integers(0, 70), st.sampled_from(WORDS)), min_size=1, max_size=3))
def test_an_edited_model_works_or_is_refused(model_text, edits):
    path, text = model_text
    words = re.split(r"(\s+)", text)
    for place, word in edits:
        words[2 * place % len(words)] = word
    path.write_text("".join(words))
    try:
        predicted = dualfit.load_libsvm(path).predict(np.ones((9, 2)))
    except ValueError:
        return
    assert predicted.shape == (9,)


def test_a_model_cut_short_is_refused(model_text):
    path, text = model_text
    for length in range(len(text)):
        path.write_text(text[:length])
        with pytest.raises(ValueError, match=re.escape(str(path))):
            dualfit.load_libsvm(path)


def test_what_the_format_cannot_hold_is_refused(tmp_path):
    X, y = blobs(20, 2)
    for model, cause in [
        (dualfit.SVC(kernel="laplacian").fit(X, y), "no kernel 'laplacian'"),
        (dualfit.SVC().fit(X, y.astype(str)), "must be numbers"),
        (dualfit.Ridge().fit(X, y), "not a Ridge"),
    ]:
        with pytest.raises((ValueError, TypeError), match=cause):
            dualfit.save_libsvm(model, tmp_path / "model")


def test_indices_may_start_from_zero(rng, tmp_path):
    X = rng.standard_normal((30, 2))
    model = dualfit.SVC().fit(X, X[:, 0] > 0)
    dualfit.save_libsvm(model, tmp_path / "model", zero_based=True)
    assert re.search(r" 0:\S+ 1:\S+$", (tmp_path / "model").read_text())
    loaded = dualfit.load_libsvm(tmp_path / "model", zero_based=True)
    np.testing.assert_allclose(loaded.decision_function(X), model.decision_function(X))
