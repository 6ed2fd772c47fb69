"""device="cuda" against the CPU: on a stand-in for CuPy always, and on a GPU where there is one.

The stand-in is array-api-strict, whose arrays, like a GPU's, do not mix with NumPy's.
"""

import sys
from pathlib import Path
from types import SimpleNamespace

import array_api_strict
import dask.array as da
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
    def asnumpy(array):
        cupy.transfers += 1
        return np.from_dlpack(array).copy()

    runtime = SimpleNamespace(getDeviceCount=lambda: 1, memGetInfo=lambda: (cupy.free, 0))
    cupy = SimpleNamespace(**vars(array_api_strict), asnumpy=asnumpy, transfers=0, free=3e5)
    cupy.cuda = SimpleNamespace(runtime=runtime)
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
    with pytest.raises(ImportError, match=r'pip install "\.\[cuda\]"'):
        model.fit(X, y)


def test_what_has_no_gpu_form_is_refused(stand_in):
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
    assert "'cuda' extra" in command("fit data.csv --target y --device cuda").error
