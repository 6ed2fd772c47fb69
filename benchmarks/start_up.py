"""The first calls after installing a wheel, each in a new process with nothing cached."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from unittest import mock

import dualfit
from benchmarks import commands

ROOT = Path(__file__).parents[1]

FIRST_SCRIPT = """
from sklearn.datasets import load_digits
from {library}.linear_model import Lasso, RidgeCV
from {library}.svm import SVC, SVR, LinearSVC
X, y = load_digits(return_X_y=True)
for model in SVC(), SVR(), LinearSVC(), RidgeCV(), Lasso():
    model.fit(X, y).predict(X)
"""

FIRST_CALL = """
import sys, time, numpy as np, scipy.sparse, dualfit
from sklearn.base import is_classifier
name, layout, path = sys.argv[1:]
model = getattr(dualfit, name)()
X = np.random.default_rng(0).standard_normal((60, 5))
y = np.arange(60) % 3 if is_classifier(model) else X[:, 0] + np.sin(X[:, 1])
X = scipy.sparse.csr_matrix(X) if layout == "sparse" else X
started = time.perf_counter()
if layout == "loaded":
    dualfit.load(path).predict(X[:1])
else:
    model.fit(X, y).predict(X)
print(time.perf_counter() - started)
if layout == "dense":
    dualfit.save(model, path)
"""


@contextlib.contextmanager
def installed_wheel(folder):
    """Build a wheel, and let child processes import it. This yields the seconds of the build."""
    started = time.perf_counter()
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, ROOT]
    subprocess.run(build, check=True)
    seconds = time.perf_counter() - started
    (wheel,) = folder.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(folder / "site")
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder / "site"], check=True)
    settings = {"PYTHONPATH": str(folder / "site"), "NUMBA_CACHE_DIR": str(folder / "cache")}
    with mock.patch.dict(os.environ, settings):
        yield seconds
    assert not list((folder / "cache").rglob("*.code")), "something was compiled on demand"


def first_script():
    ours, theirs = (
        commands.seconds([sys.executable, "-c", FIRST_SCRIPT.format(library=library)], repeats=5)
        for library in ("dualfit", "sklearn")
    )
    return f"the first script: {ours:.2f} s, scikit-learn {theirs:.2f} s"


def first_calls(folder):
    """Yield the slowest class's time, for dense rows, for sparse ones and for a saved model."""
    names = [name for name in dualfit.__all__ if hasattr(getattr(dualfit, name), "get_params")]
    for layout in "dense", "sparse", "loaded":
        times = {}
        for name in names:
            command = [sys.executable, "-c", FIRST_CALL, name, layout, folder / name]
            times[name] = float(subprocess.check_output(command, stderr=subprocess.DEVNULL))
        slowest = max(times, key=times.get)
        yield f"the first call, {layout}: at most {times[slowest]:.2f} s ({slowest})"


def start_up():
    with tempfile.TemporaryDirectory() as folder, installed_wheel(Path(folder)) as seconds:
        lines = [f"building: {seconds:.0f} s", first_script(), *first_calls(Path(folder))]
    return "".join(f"\n  {line}" for line in lines)


MEASURES = {"After installing a wheel": start_up}
