"""Fits on Dask: beyond memory, beside dask-ml, and on one worker and on two."""

import re
import subprocess
import sys
import time
import warnings

import numpy as np

import dualfit
from benchmarks import data

COLUMNS, CHUNK_ROWS = 100, 50_000
LAZY = """
import re, sys, time
import dask.array as da, numpy as np, dualfit
rows = int(float(sys.argv[2]) * 1e9 / 8 / {columns})
rng = da.random.default_rng(0)
X = rng.random((rows, {columns}), chunks=({chunk}, -1))
y = X @ (np.arange({columns}) % 3 - 1.0) + rng.standard_normal(rows, chunks={chunk})
started = time.perf_counter()
assert getattr(dualfit, sys.argv[1])().fit(X, y).certificate_.converged
print(time.perf_counter() - started, open("/proc/self/status").read())
"""


def timed(call, repeats=3):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
    return min(times), result


def beyond_memory():
    script, lines = LAZY.format(columns=COLUMNS, chunk=CHUNK_ROWS), []
    for name in ("Ridge", "LassoCV"):
        for gigabytes in ("2", "20"):
            text = subprocess.check_output(
                [sys.executable, "-W", "ignore", "-c", script, name, gigabytes], text=True
            )
            peak = int(re.search(r"VmHWM:(.*)kB", text)[1]) / 1024
            lines.append(
                f"\n  {name}, {gigabytes} GB: {float(text.split()[0]):.1f} s, {peak:.0f} MB"
            )
    return "".join(lines)


def beside_dask_ml():
    import dask.array as da
    from dask_ml.linear_model import LinearRegression

    lines = []
    for n, k in [(2_000_000, 20), (1_000_000, 100)]:
        X, y = data.regression(n, k)
        chunks = [da.from_array(A, (n // 10, *A.shape[1:])).persist() for A in (X, y)]
        (in_memory, exact), (ours, _) = (
            timed(lambda A=A: dualfit.Ridge().fit(*A), 5) for A in [(X, y), chunks]
        )
        lines.append(f"\n  {n:,} × {k}: {ours:.3f} s, in memory {in_memory:.3f} s")
        for solver in ("lbfgs", "newton"):  # its default, "admm", takes ten times longer or more
            peer = LinearRegression(solver=solver)
            with warnings.catch_warnings(action="ignore"):
                seconds, _ = timed(lambda peer=peer, chunks=chunks: peer.fit(*chunks), 1)
            error = abs(peer.coef_ - exact.coef_).max()
            lines.append(f"; {solver} {seconds:.2f} s ({seconds / ours:.1f}, off by {error:.0e})")
    return "".join(lines)


def traffic(fit):
    """The round trips of a fit, and the bytes that they take to the workers and back."""
    import cloudpickle

    from dualfit.runtime import cluster

    compute, counts = cluster.compute, np.zeros(3)

    def counted(tasks):
        results = compute(tasks)
        sent = sum(len(cloudpickle.dumps(task.dask[task.key])) for task in tasks)
        counts[:] += 1, sent, len(cloudpickle.dumps(results))
        return results

    cluster.compute = counted
    try:
        fit()
    finally:
        cluster.compute = compute
    out, back = counts[1:] / counts[0] / 1e3
    return f"{counts[0]:.0f} trips, {out:.1f} kB out and {back:.1f} kB back each"


def scaling(model, n, d, repeats=2):
    import dask.array as da
    from distributed import Client

    from dualfit.runtime import cluster

    def rows(first, count):
        """Overlapping classes, which the workers make for themselves."""
        rng = np.random.default_rng(first)
        X = rng.standard_normal((count, d))
        return X, X[:, :10].sum(axis=1) + X[:, 0] * X[:, 1] + rng.standard_normal(count) > 0

    times = []
    for workers in (1, 2):
        with Client(
            n_workers=workers, threads_per_worker=1, dashboard_address=None, memory_limit="8GB"
        ):
            parts = [cluster.task(lambda k=k: rows(k, n // 2)) for k in range(2)]
            X = da.concatenate([da.from_delayed(p[0], (n // 2, d), float) for p in parts]).persist()
            y = da.concatenate([da.from_delayed(p[1], (n // 2,), bool) for p in parts]).persist()
            model.fit(X[::40], y[::40])
            times.append(timed(lambda X=X, y=y: model.fit(X, y), repeats)[0])
            if workers == 2:
                sent = traffic(lambda X=X, y=y: model.fit(X, y))
                empty = timed(lambda: cluster.compute([cluster.task(int), cluster.task(int)]), 20)[
                    0
                ]
                X, y = X.compute(), y.compute()
    # Starting a local cluster has set OMP_NUM_THREADS to 1 here.
    alone = timed(lambda: model.set_params(n_jobs=2).fit(X, y), 1)[0]
    return (
        f"one worker {times[0]:.1f} s, two {times[1]:.1f} s, {times[0] / times[1]:.2f}; in memory "
        f"{alone:.1f} s; {sent}; an empty trip {1e3 * empty:.0f} ms"
    )


MEASURES = {
    "Dask, beyond memory": beyond_memory,
    "Dask, beside dask-ml": beside_dask_ml,
    "Dask workers, LinearSVC": lambda: scaling(dualfit.LinearSVC(), 2_000_000, 100),
    "Dask workers, LinearSVC with the hinge": lambda: scaling(
        dualfit.LinearSVC(loss="hinge"), 2_000_000, 100
    ),
    "Dask workers, SVC on 50 features": lambda: scaling(dualfit.SVC(), 200_000, 50),
    "Dask workers, KernelRidge on landmarks": lambda: scaling(
        dualfit.KernelRidge(kernel="rbf", landmarks=500), 3_000_000, 20, repeats=1
    ),
    "Dask workers, SVC on landmarks": lambda: scaling(
        dualfit.SVC(landmarks=500), 3_000_000, 20, repeats=1
    ),
    "Dask workers, SVC on 100 features": lambda: scaling(dualfit.SVC(), 200_000, 100),
}
