import numpy as np
import pytest
from numpy.testing import assert_allclose

from dualfit.linalg.conjugate_gradients import System, conjugate_gradients
from dualfit.linalg.refinement import refinements
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status


@pytest.fixture
def A(rng):
    X = rng.standard_normal((90, 30)) * np.geomspace(1, 1e3, 30)
    return X.T @ X


def product_with(A):
    return lambda vectors: [A @ p for p in vectors]


def test_systems_share_each_product_and_stop_on_their_own(rng, A):
    b = rng.standard_normal(30)
    shifts = [0.0, 5.0, 1e12]
    systems = [System(b, shift, A.diagonal() + shift, rtol=1e-12) for shift in shifts]
    batches = []

    def times(vectors):
        batches.append(len(vectors))
        return product_with(A)(vectors)

    assert conjugate_gradients(times, [*systems, System(0 * b)], Budget()) is Status.CONVERGED
    for system, shift in zip(systems, shifts, strict=True):
        assert_allclose(system.x, np.linalg.solve(A + shift * np.eye(30), b), rtol=1e-8)
    assert batches[0] == 3
    assert systems[2].steps < systems[0].steps == len(batches) < 60


def test_an_exact_preconditioner_needs_one_step(rng, A):
    system = System(rng.standard_normal(30), rtol=1e-8)

    def precondition(active):
        return [np.linalg.solve(A, each.r) for each in active]

    conjugate_gradients(product_with(A), [system], Budget(), precondition=precondition)
    assert (system.status, system.steps) == (Status.CONVERGED, 1)


@pytest.mark.parametrize(
    ("sign", "options", "status", "steps"),
    [
        (1, {"most_steps": 3}, Status.STEP_LIMIT, 3),
        (1, {"budget": Budget(0)}, Status.TIME_LIMIT, 0),
        (1, {"watch": lambda s: Status.TIME_LIMIT if s.steps else None}, Status.TIME_LIMIT, 1),
        (-1, {}, Status.STALLED, 0),
    ],
)
def test_conjugate_gradients_say_why_they_stopped(rng, A, sign, options, status, steps):
    system = System(rng.standard_normal(30))
    options = {"budget": Budget()} | options
    assert conjugate_gradients(product_with(sign * A), [system], **options) is status
    assert system.steps == steps
    assert_allclose(system.r, system.b - A @ system.x, atol=1e-9)


def test_refinement_takes_a_float32_inverse_to_float64_and_then_stops(rng):
    A = np.eye(30) + rng.standard_normal((30, 30)) / 20
    inverse = np.linalg.inv(A.astype(np.float32))
    b = rng.standard_normal(30)

    def measure(x):
        residual = b - A @ x
        return np.linalg.norm(residual), residual

    first, *_, last = refinements(inverse @ b, measure, inverse.__matmul__, Budget())
    assert first.error > 1e-9
    assert last.steps < 8
    assert_allclose(last.x, np.linalg.solve(A, b), atol=1e-14)
