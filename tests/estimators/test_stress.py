import _thread
import gc
import multiprocessing
import os
import pickle
import shutil
import signal
import stat
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from saved_models import CLASSES
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_info, threadpool_limits
from truth import blobs

import dualfit
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.pool import unfinished
from dualfit.runtime.threads import thread_count
from dualfit.solvers.ridge import solver as ridge

pytestmark = pytest.mark.filterwarnings("ignore:The chosen alpha", "ignore:.*fork")
GRIDS = {"Cs": [0.1, 1], "gammas": [0.02], "alphas": [0.01, 1], "alpha": 0.01, "cv": 2}


def answers(name, n=2200):
    kind = getattr(dualfit, name)
    (X, y) = blobs(n, 60, gap=0.3)
    X.flags.writeable = y.flags.writeable = False
    model = kind(**{key: GRIDS[key] for key in GRIDS.keys() & kind().get_params().keys()}).fit(X, y)
    return getattr(model, "decision_function", model.predict)(X[:50])


NAMES = [kind.__name__ for kind in CLASSES]


@pytest.fixture(scope="module")
def serial():
    return list(map(answers, NAMES))


def test_eight_threads_give_the_serial_answers_and_restore_blas(serial):
    before = threadpool_info()
    with ThreadPoolExecutor(8) as pool:
        # BLAS's threads, which other fits may hold back, change the order of its sums.
        np.testing.assert_allclose(list(pool.map(answers, NAMES)), serial, rtol=0, atol=1e-7)
    assert threadpool_info() == before


def test_any_thread_can_limit_blas_and_any_other_restore_it():
    def counts():
        return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}

    with ThreadPoolExecutor(1) as other:
        other.submit(dualfit.LinearSVC().fit, *blobs(50, 2)).result()
        with threadpool_limits(3, "blas"):
            assert counts() == {3}
            limit = serial_blas()
            other.submit(limit.__enter__).result()
            assert counts() == {1}
            limit.__exit__(None, None, None)
            assert counts() == {3}


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods()[:2])
def test_another_process_repeats_every_digit(serial, method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert_array_equal(list(pool.map(answers, NAMES, timeout=120)), serial)


def test_a_thousand_fits_leak_nothing():
    X, y = blobs(1000, 4, gap=3)
    models = [dualfit.SVC(), dualfit.Ridge(), dualfit.Lasso(0.1), dualfit.LinearSVC()]
    tracemalloc.start()
    for turn in range(300):
        for model in models:
            pickle.dumps(model.fit(X, y).predict(X[:3]))
        if turn == 49:
            gc.collect()
            size = tracemalloc.get_traced_memory()[0]
            threads = threading.active_count()
    gc.collect()
    grown = tracemalloc.get_traced_memory()[0] - size
    tracemalloc.stop()
    assert grown < 200_000  # an array of the rows kept by one fit in forty
    assert threading.active_count() <= threads + 2 * thread_count()


def test_an_interrupt_does_not_wait_for_a_long_call(monkeypatch):
    """The abandoned fit ends later, and leaves the model alone."""
    (X, y) = blobs(100_000, 3)
    release = threading.Event()
    ended = threading.Event()
    solve = ridge.solve
    model = dualfit.Ridge().fit(X, y)
    before = model.coef_
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)

    def stuck(*arguments, **options):
        _thread.interrupt_main()
        release.wait(20)
        ended.set()
        return solve(*arguments, **options)

    monkeypatch.setattr(ridge, "solve", stuck)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, -y)
    signal.signal(signal.SIGINT, handler)
    assert not ended.is_set()
    abandoned = unfinished()
    release.set()
    assert not wait(abandoned, 60).not_done
    assert ended.is_set()
    assert model.coef_ is before


def test_a_large_fits_warning_points_at_the_caller():
    with pytest.warns(ConvergenceWarning) as caught:
        dualfit.SVC(max_iter=3).fit(*blobs(1500, 3))
    assert caught[0].filename == __file__


@pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs POSIX permissions")
def test_an_install_with_nowhere_to_write(tmp_path):
    """A file stands where each cache folder would go, since permissions do not bind root."""
    package = tmp_path / "dualfit"
    shutil.copytree(
        Path(dualfit.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in [package, *filter(Path.is_dir, package.rglob("*"))]:
        (folder / "__pycache__").touch(stat.S_IRUSR)
    nowhere = str(package / "__pycache__" / "cache")
    environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], nowhere)
    script = (
        "import dualfit; print(dualfit.solve_ridge([[1.0]], [3.0], 2).coef[0], dualfit.__file__)"
    )
    found = subprocess.check_output(
        [sys.executable, "-c", script], env=environment, cwd=tmp_path, text=True
    )
    assert found.split() == ["1.0", str(package / "__init__.py")]
    assert not list(tmp_path.rglob("*.code"))
