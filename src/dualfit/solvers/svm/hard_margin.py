"""C = ∞, as a limit: raise C until no bound is met, or until the classes are shown to meet.

Any feasible β, scaled to sum to 1 in each class, names a point in each class's convex hull. Their
distance, 2‖w‖ / ‖β‖₁, bounds the margin from above.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dualfit.data.local import LocalMatrix
from dualfit.kernels.matrix import KernelMatrix
from dualfit.runtime.arrays import EPS, Array, inner
from dualfit.runtime.status import Status
from dualfit.solvers.svm import gap
from dualfit.solvers.svm.certificate import AIM_ERRORS, certify, judge
from dualfit.solvers.svm.gap import Optimality
from dualfit.solvers.svm.linear.plane import plane_rounding, term_sizes
from dualfit.solvers.svm.problem import Problem, Settings, Solutions
from dualfit.solvers.svm.reductions import warm_started
from dualfit.solvers.svm.smo.block import rounding_floor

THRESHOLD = 1e-7  # of the data's spread: hulls nearer than this are taken to meet
UNRESOLVED = 1e-4  # and so are these, if float64 gave out before the gap between them was found
GROWTH = 1e3
LARGEST_PRICE = 1e100
INNER_TOL = 0.1  # of tol: scaling w until it is feasible multiplies the violation
SPREAD_ROWS = 256
SAMPLES = (128, 256, 512, 1024, 2048)  # if part of the rows cannot be separated, nor can all


class NotSeparableError(ValueError):
    """No hard margin exists. The evidence is a point in the convex hull of each class.

    Attributes
    ----------
    rows : array
        The rows that the two points are made of.
    weights : array
        Their weights: positive for one class and negative for the other, each summing to ±1.
    distance : float
        Between the two points, as a share of the data's spread.

    Examples
    --------
    >>> import dualfit
    >>> try:
    ...     dualfit.solve_svm([[0], [1], [2]], [1, -1, 1])
    ... except dualfit.NotSeparableError as error:
    ...     print(error.rows, error.weights.round(3))
    [0 1 2] [ 0.5 -1.   0.5]
    """

    def __init__(self, rows: Array, weights: Array, distance: float) -> None:
        super().__init__(rows, weights, distance)
        order = np.argsort(rows)
        self.rows = rows[order]
        self.weights = weights[order]
        self.distance = distance

    def among(self, rows: Array, sign: float = 1.0) -> "NotSeparableError":
        """Return the same evidence, where row i is known as `rows[i]`."""
        return NotSeparableError(rows[self.rows], sign * self.weights, self.distance)

    def __str__(self) -> str:
        def listed(rows: Array) -> str:
            more = f" and {len(rows) - 8} more" if len(rows) > 8 else ""
            return f"{rows[:8].tolist()}{more}"

        reason = f"the threshold is {THRESHOLD:g}"
        if self.distance > THRESHOLD:
            reason = "float64 cannot resolve that with this kernel"
        return (
            f"The classes are not separable: the convex hull of rows "
            f"{listed(self.rows[self.weights > 0])} meets that of rows "
            f"{listed(self.rows[self.weights < 0])}, to within {self.distance:.1e} of the data's "
            f"spread ({reason}). Set a finite C, such as C=1, for a soft margin."
        )


class KernelGeometry:
    def __init__(self, kernel: KernelMatrix) -> None:
        self._kernel = kernel
        every = np.arange(0, len(kernel.diagonal), len(kernel.diagonal) // SPREAD_ROWS + 1)
        variance = kernel.diagonal[every].mean() - kernel.block(every, every).mean()
        self.spread = math.sqrt(variance) if variance > 0 else 1.0

    def hull_distance(self, problem: Problem, found: Solutions) -> float:
        squared_norm = max((found.beta * (problem.target - found.residual)).sum(), 0)
        return float(2 * math.sqrt(squared_norm) / abs(found.beta).sum() / self.spread)

    def value_error(self, problem: Problem, found: Solutions, settings: Settings) -> float:
        return rounding_floor(self._kernel.magnitudes, problem.rows, found.beta)

    def optimality(self, problem: Problem, found: Solutions, terms: gap.Terms) -> Optimality:
        return gap.kernel_optimality(terms, found.bias[0], 0.0, 0.0)


class LinearGeometry:
    def __init__(self, samples: LocalMatrix) -> None:
        self._samples = samples
        variances = samples.squared_norms / samples.n_rows
        self._spreads = np.sqrt(variances) + 1e-300
        self.spread = math.sqrt(variances.sum()) or 1.0

    def hull_distance(self, problem: Problem, found: Solutions) -> float:
        """Measure it column by column, since units have no bearing on whether a plane exists."""
        between = self._samples.rmatmul(found.beta * 2 / abs(found.beta).sum(), problem.rows)
        return float(abs(between / self._spreads).max())

    def value_error(self, problem: Problem, found: Solutions, settings: Settings) -> float:
        samples = self._samples
        if found.w is not None:
            return plane_rounding(samples.spreads, found.w[0], found.bias[0], settings)[1]
        rounding = rounding_floor(np.sqrt(samples.row_squares), problem.rows, found.beta)
        squared_norm = float(found.beta @ (problem.target - found.residual))
        return float(gap.kernel_value_error(rounding, squared_norm, settings))

    def optimality(self, problem: Problem, found: Solutions, terms: gap.Terms) -> Optimality:
        if found.w is None:
            return gap.kernel_optimality(terms, found.bias[0], 0.0, 0.0)
        implied = self._samples.rmatmul(found.beta, problem.rows)
        plane = gap.Plane(
            found.w[0], implied, term_sizes(self._samples, inner(found.beta, found.beta))
        )
        return gap.plane_optimality(terms, plane, found.bias[0], 0.0, 0.0)


def _on_the_margin(problem: Problem, found: Solutions, value_error: float) -> Solutions:
    """Scale a model that separates the classes, so that no row is within its margin."""
    f = problem.target - found.residual
    low = f[problem.upper > 0].min(initial=np.inf)
    high = f[problem.lower < 0].max(initial=-np.inf)
    if not 0 < low - high < np.inf:
        return found
    factor = 2 * (1 + AIM_ERRORS * (value_error + EPS)) / (low - high)
    return found._replace(
        beta=factor * found.beta,
        residual=problem.target - factor * f,
        bias=np.array([[-factor * (low + high) / 2]]),
        w=None if found.w is None else factor * found.w,
    )


def solve_hard_margin(
    problem: Problem,
    geometry: KernelGeometry | LinearGeometry,
    solve: Callable[[Problem, Settings], Solutions],
    settings: Settings,
) -> Solutions:
    steps = 0
    history: list[tuple[float, float]] = []

    def raise_the_price(hard: Problem, C: float) -> tuple[Solutions, Status, float]:
        nonlocal steps
        guess = hard.start
        zeros = np.zeros(len(hard.rows))
        while True:
            history.clear()
            observe = settings.observe and (lambda *objectives: history.append(objectives))
            inner = replace(
                settings,
                tol=INNER_TOL * settings.tol,
                max_steps=settings.max_steps - steps,
                observe=observe,
            )
            soft = hard._replace(
                lower=hard.lower.clip(-C), upper=hard.upper.clip(0, C), start=zeros
            )
            found = solve(warm_started(soft, guess), inner)
            stop = found.certificate.status
            steps = steps + found.certificate.iterations
            beta = found.beta
            is_unbound = abs(beta).max() < C
            if (is_unbound and stop is Status.CONVERGED) or not beta.any():
                return found, stop, C
            if stop is Status.TIME_LIMIT:
                return found, stop, C
            f = hard.target - found.residual
            distance = geometry.hull_distance(soft, found)
            separates = f[hard.upper > 0].min() > f[hard.lower < 0].max()
            is_at_limit = stop is Status.STALLED or C > LARGEST_PRICE
            if not separates and distance <= (UNRESOLVED if is_at_limit else THRESHOLD):
                support = beta.nonzero()[0]
                raise NotSeparableError(
                    hard.rows[support], beta[support] * 2 / abs(beta).sum(), distance
                )
            if (
                stop is Status.STEP_LIMIT
                or is_unbound
                or (is_at_limit and not separates)
                or C > LARGEST_PRICE
            ):
                return found, stop, C
            C = C * GROWTH
            guess = beta

    C = GROWTH / geometry.spread**2
    n = len(problem.rows)
    for size in SAMPLES:
        if 2 * size <= n:
            sides = np.flatnonzero(problem.upper), np.flatnonzero(problem.lower)
            sample = np.sort(np.concatenate([side[:: 2 * len(side) // size + 1] for side in sides]))
            *_, C = raise_the_price(problem.take(sample, np.zeros(n)), C)
    found, stop, _ = raise_the_price(problem, C)
    if settings.observe:  # no bound is met at the last price, so it has the same optimum
        for objectives in history:
            settings.observe(*objectives)
    found = found._replace(steps=np.array([steps]))
    if math.isnan(found.certificate.primal):  # there was no time to measure it
        return found
    value_error = geometry.value_error(problem, found, settings)
    found = _on_the_margin(problem, found, value_error)
    terms = gap.measure(problem, found.beta, found.residual, found.bias[0], 0.0)
    state = geometry.optimality(problem, found, terms)._replace(
        rounding=value_error, gap_error=0.0, is_convex=not math.isnan(found.certificate.gap)
    )
    return found._replace(
        certificate=certify(state, judge(state, settings), stop, steps, found.certificate.method)
    )
