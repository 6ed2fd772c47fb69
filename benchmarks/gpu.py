"""python -m benchmarks.gpu FILE: test and time device="cuda" beside the CPU, within ten minutes.

It needs only this folder, `src`, `tests` and `pyproject.toml`, with `src` on the path, and for one
case a9a in DUALFIT_DATA. Each result is a line of JSON, and is written as soon as it is known.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone

import dualfit
from benchmarks import data, large_kernel_ridge
from dualfit.runtime import device

ALL_SECONDS = 570
TEST_SECONDS = 150  # they also compile what the timings need
WARMING_ROWS = 5000
RATE_SIZE = 8192  # of the matrices whose product is timed


class Case(NamedTuple):
    load: Callable[[], tuple]
    model: BaseEstimator
    target_seconds: float


CASES = {
    "SVC, a9a": Case(partial(data.load, "a9a"), dualfit.SVC(C=32, gamma=2**-7), 0.15),
    "SVC, 60,000 × 784": Case(
        partial(data.generated, 60_000, 784), dualfit.SVC(C=10, gamma="auto"), 2.5 / 3
    ),
    "SVC, 500,000 × 54": Case(
        partial(data.generated, 500_000, 54), dualfit.SVC(gamma="auto"), 7.7 / 3
    ),
    "KernelRidge, 500,000 × 10": Case(
        partial(large_kernel_ridge.normal, 500_000, 10), dualfit.KernelRidge(0.1, kernel="rbf"), 60
    ),
}


def product_rate():
    """The device's multiply-adds in a second, in a float64 matrix product."""
    gpu = device.cuda()
    M = gpu.put(np.random.default_rng(0).standard_normal((RATE_SIZE, RATE_SIZE)))
    times = timeit.repeat(lambda: gpu.get((M @ M)[:1, :1]), number=1, repeat=4)
    return RATE_SIZE**3 / min(times)


def timed_fit(model, X, y, where, seconds):
    """A warm fit from host arrays, which `time_limit` ends after so many seconds."""
    model = clone(model).set_params(device=where, time_limit=seconds)
    model.fit(X[:WARMING_ROWS], y[:WARMING_ROWS])
    started = time.perf_counter()
    proof = model.fit(X, y).certificate_
    # The least that a solver computes: each support vector's kernel values, or K once a step.
    columns = len(model.support_) if hasattr(model, "support_") else model.n_iter_ * len(y) / 2
    return {
        "seconds": time.perf_counter() - started,
        "converged": proof.converged,
        "dual": proof.dual,
        "violation": proof.violation,
        "work": float(columns) * X.size,
        "rate": product_rate() if where == "cuda" else None,
    }


def apart(function, seconds):
    """Call it in a process of its own, so that a crash or a hang costs only this result."""

    def answer():
        try:
            theirs.send(function())
        except Exception as error:
            theirs.send({"error": repr(error)})

    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=answer)
    process.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(seconds) else {"error": f"no result in {seconds:.0f} s"}
    except EOFError:
        return {"error": "the process crashed"}
    finally:
        process.kill()
        process.join()


def time_cases(file, seconds):
    """Give each fit an equal share of the time that is left."""
    deadline = time.monotonic() + seconds
    fits_left = 2 * len(CASES)
    for name, (load, model, target) in CASES.items():
        result = {"case": name, "target_seconds": target}
        if "a9a" in name and "DUALFIT_DATA" not in os.environ:
            result["error"] = "DUALFIT_DATA is not set"
            fits_left -= 2
        else:
            X, y = load()
            for where in ("cuda", "cpu"):
                share = (deadline - time.monotonic()) / fits_left
                result[where] = apart(partial(timed_fit, model, X, y, where, 0.8 * share), share)
                fits_left -= 1
            if rate := result["cuda"].get("rate"):
                result["floor_seconds"] = result["cuda"]["work"] / rate
        print(json.dumps(result, ensure_ascii=False), file=file, flush=True)


def output_of(command, seconds):
    try:
        done = subprocess.run(
            command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=seconds
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return repr(error)
    return (done.stdout + done.stderr).strip()


def main(path):
    started = time.monotonic()
    with open(path, "w", encoding="utf-8") as file:
        card = output_of(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], 20)
        print(json.dumps({"card": card, "cores": os.cpu_count()}), file=file, flush=True)
        tests = [
            "-m",
            "pytest",
            "-q",
            "-rs",
            "--tb=short",
            "-m",
            "gpu",
            "tests/kernels/test_device.py",
        ]
        print(json.dumps({"tests": output_of([sys.executable, *tests], TEST_SECONDS)}), file=file)
        time_cases(file, ALL_SECONDS - (time.monotonic() - started))


if __name__ == "__main__":
    main(sys.argv[1])
