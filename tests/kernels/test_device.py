"""device="cuda" against the CPU: on a stand-in for CuPy always, and on a GPU where there is one.

The stand-in is array-api-strict, whose arrays, like a GPU's, do not mix with NumPy's.
"""

import contextlib
import json
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from truth import blobs, svc_conditions

import dualfit
from dualfit.runtime import device

pytestmark = pytest.mark.filterwarnings("ignore:The chosen alpha")
X, y = blobs(150, 4, classes=3)


@pytest.fixture
def stand_in(monkeypatch):
    import array_api_strict

    def asnumpy(array):
        cupy.transfers += 1
        cupy.used.add(runtime.getDevice())
        return np.from_dlpack(array).copy()

    current = threading.local()  # as CUDA's own device is

    @contextlib.contextmanager
    def on_device(number):
        before, current.number = runtime.getDevice(), number
        yield
        current.number = before

    runtime = SimpleNamespace(getDeviceCount=lambda: 1, memGetInfo=lambda: (cupy.free, 0))
    cupy = SimpleNamespace(**vars(array_api_strict), asnumpy=asnumpy, transfers=0, free=3e5)
    runtime.getDevice = lambda: getattr(current, "number", 0)
    cupy.used = set()
    nvrtc = SimpleNamespace(getVersion=lambda: (13, 0))
    cupy.cuda = SimpleNamespace(runtime=runtime, Device=on_device, nvrtc=nvrtc)
    cupy.get_default_memory_pool = lambda: SimpleNamespace(free_bytes=int)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    return cupy


@pytest.fixture(params=["stand-in", pytest.param("gpu", marks=pytest.mark.gpu)])
def cupy(request):
    if request.param == "stand-in":
        return request.getfixturevalue("stand_in")
    return (device.cuda_if_present() or pytest.skip("needs CuPy and a GPU")).xp


MODELS = [
    *(
        dualfit.SVC(kernel=name, gamma=0.05, tol=1e-9)
        for name in ("rbf", "linear", "poly", "laplacian")
    ),
    dualfit.SVC(gamma=200, tol=1e-9, decision_function_shape="ovo"),
    dualfit.NuSVC(tol=1e-9),
    dualfit.SVR(kernel="sigmoid", gamma=1e-3, tol=1e-9),
    dualfit.NuSVR(tol=1e-9),
    dualfit.OneClassSVM(tol=1e-9),
    dualfit.SVCCV([1, 10], [0.1], 2, tol=1e-9),
    dualfit.SVRCV([1, 10], [0.1], 2, tol=1e-9),
    dualfit.KernelRidge(kernel="rbf", fit_intercept=True),
    dualfit.KernelRidge(),
    dualfit.KernelRidgeCV([0.1, 1], [0.1]),
    dualfit.Ridge(),
    dualfit.RidgeCV(5, cv=3),
]


def answers(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_every_class_agrees_with_the_cpu_and_then_does_without_the_gpu(
    cupy, model, tmp_path, monkeypatch
):
    expected, found = answers(clone(model).fit(X, y), X), clone(model).set_params(device="cuda")
    found.fit(X, y)
    assert getattr(cupy, "transfers", 1)
    assert_allclose(answers(found, X), expected, atol=1e-6)
    dualfit.save(found, tmp_path / "model")
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert_allclose(answers(dualfit.load(tmp_path / "model"), X), expected, atol=1e-6)


@pytest.mark.parametrize("store", [lambda X: X + 1e6, sparse.csr_array])
def test_rounds_in_single_precision_end_within_tol_in_double(cupy, store):
    cupy.free = 1e7
    A, labels = blobs(3000, 5)
    model = dualfit.SVC(C=10, device="cuda").fit(A := store(A), labels)
    assert svc_conditions(model, A, labels)[0] <= 1e-3


@pytest.mark.gpu
def test_cupy_arrays_are_accepted():
    cupy = (device.cuda_if_present() or pytest.skip("needs CuPy and a GPU")).xp
    model = dualfit.SVC(device="cuda", tol=1e-9).fit(cupy.asarray(X), cupy.asarray(y))
    assert_allclose(
        answers(model, cupy.asarray(X)), answers(dualfit.SVC(tol=1e-9).fit(X, y), X), atol=1e-6
    )


@pytest.mark.parametrize("model", [MODELS[0], *MODELS[-7:]], ids=repr)
def test_what_is_missing_is_named_and_nothing_falls_back(stand_in, model, monkeypatch):
    model, stand_in.free = clone(model).set_params(device="cuda"), 100
    with pytest.raises(MemoryError, match="on the GPU, but only"):
        model.fit(X, y)

    def no_driver():
        raise RuntimeError("cudaErrorInsufficientDriver")

    stand_in.cuda.runtime.getDeviceCount = no_driver
    with pytest.raises(OSError, match="finds none: cudaErrorInsufficientDriver"):
        model.fit(X, y)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match=r'"\.\[cuda12\]" or "\.\[cuda13\]"'):
        model.fit(X, y)


def test_cupy_without_cudas_libraries_is_told_how_to_get_them(stand_in, command):
    def no_compiler():
        raise RuntimeError('Failure finding "libnvrtc.so.12": No such file')

    stand_in.cuda.nvrtc.getVersion = no_compiler
    Path("data.csv").write_text("x,y\n" + "1,a\n5,b\n" * 9)
    failure = command("fit data.csv --target y --device cuda")
    assert failure.status == 1
    assert "libnvrtc" in failure.err
    assert "cuda13" in failure.err


@pytest.mark.parametrize("model", [dualfit.SVC(), dualfit.Ridge(), dualfit.SVCCV([1], [0.1], 2)])
def test_a_fit_on_other_threads_stays_on_the_users_device(stand_in, model):
    stand_in.free = 1e9
    A, labels = (
        blobs(120_000, 20) if isinstance(model, dualfit.Ridge) else blobs(1200, 4, classes=4)
    )
    with stand_in.cuda.Device(1):
        clone(model).set_params(device="cuda", n_jobs=2).fit(A, labels)
    assert stand_in.used == {1}
    clone(model).set_params(device="cuda", n_jobs=2).fit(A, labels)
    assert stand_in.used == {0, 1}


def test_the_gpu_benchmark_writes_each_result_as_it_comes(stand_in, tmp_path, monkeypatch):
    from benchmarks import gpu

    stand_in.free = 1e8
    monkeypatch.setattr(gpu, "RATE_SIZE", 64)
    monkeypatch.setattr(gpu, "apart", lambda function, _: function())
    monkeypatch.setattr(gpu, "CASES", {"tiny": gpu.Case(lambda: blobs(200, 4), dualfit.SVC(), 1.0)})
    with (tmp_path / "results").open("w") as file:
        gpu.time_cases(file, 30)
    result = json.loads((tmp_path / "results").read_text())
    assert result["cuda"]["dual"] == pytest.approx(result["cpu"]["dual"], rel=1e-3)
    assert result["cuda"]["converged"]
    assert result["floor_seconds"] > 0


def test_what_has_no_gpu_form_is_refused(stand_in):
    da = pytest.importorskip("dask.array")
    wide = sparse.eye_array(1000, format="csr")
    for model, data in [
        (dualfit.SVC(kernel="precomputed"), (X @ X.T, y)),
        (dualfit.Ridge(), (wide, np.arange(1000))),
        (dualfit.SVC(), (da.from_array(X), y)),
    ]:
        with pytest.raises(ValueError, match="device='cuda' does not take"):
            model.set_params(device="cuda").fit(*data)


def test_the_command_passes_the_device_on(command, stand_in, monkeypatch):
    Path("data.csv").write_text("x,y\n" + "1,a\n5,b\n" * 9)
    assert command("fit data.csv --target y --device cuda --json").json["held_out"]["accuracy"] == 1
    assert stand_in.transfers
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert "cuda12" in command("fit data.csv --target y --device cuda").error
