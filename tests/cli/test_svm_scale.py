import gzip
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file
from truth import blobs

import dualfit
from dualfit.files import libsvm_data, libsvm_scaled

needs_libsvm = pytest.mark.skipif(not shutil.which("svm-scale"), reason="needs libsvm-tools")
TRAIN = "1 1:2 3:5 4:7\n-1.5 1:4 2:-3 4:7\n0.25 1:3 2:1 4:7\n"


def libsvm(line):
    return subprocess.run(line.split(), text=True, capture_output=True, check=True).stdout


def test_a_small_file_scales_as_worked_out_by_hand(command):
    Path("train").write_text(TRAIN)
    ran = command("svm-scale -s range train")
    assert ran == (0, "1 1:-1 2:0.5 3:1 \n-1.5 1:1 2:-1 3:-1 \n0.25 2:1 3:-1 \n", "")
    assert Path("range").read_text() == "x\n-1 1\n1 2 4\n2 -3 1\n3 0 5\n"
    Path("test").write_text("2 1:10 9:1\n3\n")
    ran = command("svm-scale -r range -l 0 -y 0 1 test")
    assert ran.out == "0 1:7 2:0.5 3:-1 \n1 1:-3 2:0.5 3:-1 \n"
    for remark in "no range for feature 9,", "override -l and -u", "no range of labels":
        assert remark in ran.err


@needs_libsvm
@pytest.mark.parametrize("flags", ["", "-l 0", "-l -3.25 -u 1e7 -y -1 0.5", f"-l 0 -u {2**-13}"])
def test_output_and_range_files_are_libsvms_to_the_byte(command, rng, monkeypatch, flags):
    monkeypatch.setattr(libsvm_data, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(libsvm_scaled, "WRITTEN_VALUES", 50)
    X = rng.standard_normal((300, 14)) * np.geomspace(1e-9, 1e9, 14)
    X[:, :4] = rng.integers(0, 257, (300, 4))  # these give ties in the seventh digit
    X[:, 3:] *= rng.random((300, 11)) < 0.4
    X[:, 5] = 7
    X[:200, [6, 13]] = 0
    y = rng.standard_normal(300).round(2)
    dump_svmlight_file(X[:200], y[:200], "train", zero_based=False)
    dump_svmlight_file(X[200:], y[200:], "test", zero_based=False)
    theirs = libsvm(f"svm-scale {flags} -s theirs train")
    assert command(f"svm-scale {flags} -s ours train").out == theirs
    assert Path("ours").read_text() == Path("theirs").read_text()
    assert command("svm-scale -r theirs test").out == libsvm("svm-scale -r ours test")


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False).filter(bool), max_size=20))
def test_values_are_spelled_as_printf_spells_them(values):
    values += [0.9999995, 999999.5, 0.00009999995, 1e-5, 1234565.0, -0.9921875, 5e-324, 1e5, 1e6]
    pairs = libsvm_scaled._pairs(np.arange(len(values)), np.array(values))
    text = np.empty(2000, np.uint8)
    label = np.array([[ord("1")]], np.uint8)
    length, _ = libsvm_scaled._spell(label, np.array([0, len(values)]), pairs, pairs[:, :0], text)
    expected = [f"{index}:{value:g}" for index, value in enumerate(values)]
    assert text[:length].tobytes().decode().split() == ["1", *expected]


def test_limits_keep_their_digits(command):
    Path("data").write_text("1 1:0\n2 1:1\n")
    assert float(command("svm-scale -y 0.1 0.7 data").out.split()[0]) == 0.1


def test_packed_files_feature_zero_and_huge_indices(command):
    Path("data.gz").write_bytes(gzip.compress(b"# rows\r\n+1 0:4 2000000000:2\r\n\r\n-1 0:2\r\n-1"))
    expected = "1 0:1 2000000000:1 \n-1 0:0.5 \n-1 \n"
    assert command("svm-scale -l 0 -s range data.gz").out == expected
    Path("typed").write_text("\ufeff" + Path("range").read_text().replace("\n", " \r\n\r\n"))
    assert command("svm-scale -r typed data.gz") == (0, expected, "")
    assert "3 stored values into 5. With -l 0" in command("svm-scale data.gz").err


@pytest.mark.parametrize(
    ("flags", "text", "cause"),
    [
        ("-l 1 train", "", "greater upper limit, not 1 and 1"),
        ("-u nan train", "", "-l and -u must"),
        ("-y 2 1 train", "", "-y must"),
        ("-s new -r file train", "", "only one of them"),
        ("-s train train", "", "also an input"),
        ("-s new file", "", "has no rows"),
        ("-s new file", "1 1:2\n1 1:x\n", "line 2: the value in '1:x'"),
        ("-s new file", "1 1:1e308\n1 1:-1e308\n", "feature 1 would overflow"),
        ("-r absent train", "", "no such file"),
        ("-r train train", "", "line 1: a range file has the line 'x' here"),
        ("-r file train", "y\n0 1\n", "ends before the least and the greatest label"),
        ("-r file train", "y\n0 1\n1 1\nx\n0 1\n", "labels cannot be scaled"),
        ("-r file train", "x\n1 1\n", "line 2"),
        ("-r file train", "x\n0 1\n1 0 1\n2 0", "line 4"),
        ("-r file train", "x\n0 1\n1 0,5 1\n", "not '1 0,5 1'"),
        ("-r file train", "x\n0 1\n1 0 1\n1 0 2\n", "a new, whole index"),
        ("-r file train", "x\n0 1\n1 0 1e-310\n", "feature 1 would overflow"),
    ],
)
def test_a_fault_is_named_before_anything_is_written(command, flags, text, cause):
    Path("train").write_text(TRAIN)
    Path("file").write_text(text)
    ran = command(f"svm-scale {flags}")
    assert cause in ran.error
    assert not ran.out
    assert not Path("new").exists()


def test_libsvms_guide_as_the_docs_show_it(command, data_folder):
    for name in "svmguide1", "svmguide1.t":
        shutil.copy(data_folder / "classification" / name, name)
    page = (Path(__file__).parents[2] / "docs" / "commands.md").read_text(encoding="utf-8")
    (script,) = re.findall(r"```sh\n([^`]*svmguide1[^`]*)```", page)
    printed = []
    for line, output, remark in re.findall(r"dualfit ([^>#\n]+)(?:> (\S+))? *(?:# (.*))?", script):
        ran = command(line)
        assert ran.status == 0
        if output:
            Path(output).write_text(ran.out)
        # One row lies within the tolerance of the boundary, so another processor may give 3846.
        said = ran.out.replace("96.15% (3846", "96.125% (3845")
        assert remark in said
        printed += re.findall(r"\((\d+)/4000\)", said)
    assert printed == ["2677", "3845", "3875"]
    if shutil.which("svm-train"):
        for flags, count in [("", 3846), ("-e 1e-8", 3845)]:  # the guide's, and the optimum's
            libsvm(f"svm-train -q {flags} train theirs")
            assert f"({count}/4000)" in command("svm-predict test theirs out").out


@needs_libsvm
@pytest.mark.parametrize("classes", [2, 3])
def test_inspect_reads_libsvms_models(command, classes):
    X, y = blobs(90, 3, classes=classes)
    dump_svmlight_file(X, 5 - y, "data", zero_based=False)
    libsvm("svm-train -q -t 0 -b 1 -e 1e-8 data model")
    found = command("inspect model --json").json
    exact = dualfit.SVC(kernel="linear", tol=1e-9).fit(X, 5 - y)
    assert found["classes"] == list(map(str, exact.classes_))
    assert found["support_vectors_by_class"] == exact.n_support_.tolist()
    assert found["probability"]
    planes = found["coefficients"].values()
    assert_allclose([[p["features"][j] for j in "123"] for p in planes], exact.coef_, atol=1e-4)
    assert_allclose([p["intercept"] for p in planes], exact.intercept_, atol=1e-4)
    if classes == 2:
        assert found["margin"] == pytest.approx(exact.margin_, 1e-4)
        assert "5 against 4" in command("inspect model").out
    libsvm("svm-train -q -s 4 -g 0.5 data model")
    Path("packed").write_bytes(gzip.compress(Path("model").read_bytes()))
    assert "NuSVR(kernel='rbf', gamma=0.5)" in command("inspect packed").out
    Path("model").write_bytes(Path("model").read_bytes()[:-20])
    assert "cut short" in command("inspect model").error
