import _thread
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from truth import blobs

from dualfit import SVC, RidgeCV
from dualfit.runtime import memory, pool
from dualfit.runtime.threads import checkpoint, interruptibly, parallel_map, thread_count


@pytest.fixture
def interruptible():
    """A process started in the background inherits a deaf ear to Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_an_interrupt_stops_every_worker(interruptible):
    running = []

    def endless(item):
        running.append(item)
        try:
            if item == 1:
                _thread.interrupt_main()
            while True:
                checkpoint()
                time.sleep(0.001)
        finally:
            running.remove(item)

    with pytest.raises(KeyboardInterrupt):
        parallel_map(endless, range(8), 3)
    assert running == []


def test_an_interrupted_fit_leaves_the_last_model(interruptible):
    X, y = blobs(60_000, 20, gap=0.05)
    model = SVC(C=1e4).fit(X[:100], y[:100])
    before = model.decision_function(X[:5])
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert_array_equal(model.decision_function(X[:5]), before)


def test_the_first_error_of_a_task_is_raised():
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda item: 1 / (item - 5), range(9), 3)


def test_work_is_done_although_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(pool, "submit", pool._Pool().submit)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert interruptibly(lambda: parallel_map(abs, [-1, -2, 3], 3), True) == [1, 2, 3]


def test_threads_follow_omp_num_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (thread_count(), thread_count(3)) == (1, 3)


def test_the_svm_does_not_depend_on_the_threads():
    X, y = blobs(5000, 10, gap=0.4)
    assert_array_equal(SVC(n_jobs=1).fit(X, y).dual_coef_, SVC(n_jobs=3).fit(X, y).dual_coef_)


def test_too_large_a_problem_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**8)
    with pytest.raises(MemoryError, match=r"needs 0\.6 GB"):
        RidgeCV().fit(np.zeros((3000, 3000), np.float32), np.zeros(3000))


def test_narrow_vectors_give_the_same_fit(tmp_path):
    """Compile for a processor with no wide registers or fused multiply-add."""
    script = (
        "from dualfit import SVC; from truth import blobs; from dualfit.runtime import lanes;"
        "print(lanes.LANE_BYTES, SVC().fit(*blobs(300, 7)).certificate_.dual)"
    )
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    environment = os.environ | settings | {"PYTHONPATH": os.pathsep.join(sys.path)}
    width, dual = subprocess.check_output([sys.executable, "-c", script], env=environment).split()
    assert int(width) == 64
    assert float(dual) == pytest.approx(SVC().fit(*blobs(300, 7)).certificate_.dual, rel=1e-10)
