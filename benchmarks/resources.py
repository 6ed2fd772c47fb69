"""What has no peer to compare with: memory and the answer to Ctrl-C."""

import _thread
import contextlib
import signal
import threading
import time
from functools import partial

import numpy as np

import dualfit
from benchmarks import data, linear_svm
from benchmarks.harness import Timed, measure


def large_fit(estimator, n, d):
    X, y = data.generated(n, d)
    estimator.fit(X[:3000], y[:3000])
    run = measure(lambda: estimator.fit(X, y), lambda m: m.certificate_.violation, 900, fewest=1)
    memory = f"{run.megabytes:.0f} MB beyond the data's {X.nbytes / 2**20:.0f}"
    return f"{run.seconds:.1f} s, violation {run.error:.1e}, {memory}"


def linear_scaling():
    return "".join(
        f"\n  {loss}, {n:,} × 50: {large_fit(dualfit.LinearSVC(loss=loss), n, 50)}"
        for n in (500_000, 5_000_000)
        for loss in ("squared_hinge", "hinge")
    )


def covtype():
    """The field's standard large test, with the rest of the rows held out."""
    X, y = data.sample("covtype", None)
    model, lines = dualfit.SVC(C=32, gamma=32), []
    model.fit(X[:12_000], y[:12_000]).predict(X[:20_000])
    for n in (120_000, 464_810):

        def accuracy(model):
            assert model.certificate_.converged
            return model.score(X[464_810:], y[464_810:])

        run = measure(partial(model.fit, X[:n], y[:n]), accuracy, 900, fewest=1)
        memory = f"{run.megabytes:.0f} MB beyond the data's {X[:n].nbytes / 2**20:.0f}"
        lines.append(f"\n  {n:,} rows: {run.seconds:.1f} s, accuracy {run.error:.4f}, {memory}")
    return "".join(lines)


def interrupt_delay():
    """The longest wait for each solver, over interrupts spread through its fit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    lines = []
    for model, n, d in [
        (dualfit.SVC(), 200_000, 20),
        (dualfit.SVC(C=100), 20_000, 500),
        (dualfit.NuSVR(C=1e5), 6000, 10),
        (dualfit.SVCCV(), 6000, 300),
        (dualfit.LinearSVC(loss="hinge", C=100), 10_000, 3000),
        (dualfit.LinearRegression(), 7000, 6000),
        (dualfit.RidgeCV(), 4000, 5000),
        (dualfit.LassoCV(eps=1e-4), 2000, 4000),
        (dualfit.KernelRidge(1e-6, kernel="rbf"), 30_000, 20),
        (dualfit.KernelRidgeCV(), 4000, 20),
    ]:
        X, waits = np.random.default_rng(0).standard_normal((n, d)), []
        y = 1.0 * (X[:, 0] * X[:, 1] + X[:, 2] > 0)
        for delay in (0.1, 0.7, 1.6):
            run = measure(partial(interrupted, model, X, y, delay), lambda _: 0, fewest=1)
            waits.append(run.seconds - 1)
        lines.append(f"\n  {model}, {n:,} × {d:,}: {max(waits):.2f} s")
    return "".join(lines)


def interrupted(model, X, y, delay):
    """One more second than the wait, so that the harness does not repeat it."""
    threading.Timer(delay, _thread.interrupt_main).start()
    started = time.perf_counter()
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            model.fit(X, y)
    return Timed(1 + time.perf_counter() - started - delay, None)


MEASURES = {
    "SVC on all of covtype": covtype,
    "Memory of SVC on 500,000 × 20": lambda: large_fit(dualfit.SVC(cache_size=200), 500_000, 20),
    "LinearSVC at scale": linear_scaling,
    "Primal and dual": linear_svm.primal_and_dual,
    "Ctrl-C": interrupt_delay,
}
