"""One seeded case of least squares, ridge or LASSO, checked against plain NumPy."""

import warnings

import numpy as np
from awkward import draw
from sklearn.exceptions import ConvergenceWarning

import dualfit

LONG = np.longdouble
# On both sides of each size at which a solver, or a precision, takes over from another.
SHAPES = [
    *[(12, 3), (40, 8), (300, 12), (400, 14), (3000, 6), (25, 60), (30, 100), (30, 101)] * 3,
    *[(99, 101), (101, 101), (120, 110), (60, 400), (700, 45), (700, 50), (2500, 52), (2500, 54)],
    *[(3000, 66), (3000, 70), (30_000, 6), (30_000, 8), (190, 500), (220, 500), (900, 128)],
    *[(900, 130), (1000, 390), (1000, 410)],
]
LARGE_SHAPES = [(3000, 650), (3000, 900), (700, 1100), (24_000, 400), (26_000, 400), (150, 2500)]


class Objective:
    """½ Σ w (y − Xh − b)² + Σ l1 |h| + ½ Σ l2 h², in extended precision."""

    def __init__(self, table, l1, l2, has_intercept):
        self.l1, self.l2, self.has_intercept = l1, l2, has_intercept
        self.weights = table.row_weights.astype(LONG)
        self.X, self.y = table.X.astype(LONG), table.y.astype(LONG)
        root = np.sqrt(self.weights)
        self.A, self.b = self._centred(self.X) * root[:, None], self._centred(self.y) * root
        self.norms = np.sqrt((self.A**2).sum(axis=0))

    def _centred(self, values):
        for _ in range(2 * self.has_intercept):
            values = values - self.weights @ values / self.weights.sum()
        return values

    def _penalty(self, h):
        return self.l1 @ abs(h) + self.l2 @ h**2 / 2

    def of_model(self, h, intercept):
        residual = self.y - self.X @ h - intercept
        return self.weights @ residual**2 / 2 + self._penalty(h)

    def at_best_intercept(self, h):
        return ((self.b - self.A @ h) ** 2).sum() / 2 + self._penalty(h)

    def newton(self, h, support):
        """Return the optimum on the support, if no sign changed."""
        scales = np.sqrt(self.norms[support] ** 2 + self.l2[support]) + LONG(1e-300)
        M = np.vstack([self.A[:, support], np.diag(np.sqrt(self.l2[support]))]) / scales
        if len(M) > 3 * M.shape[1]:
            M = np.linalg.qr(M.astype(float), mode="r")
        _, values, Vt = np.linalg.svd(M.astype(float), full_matrices=False)
        directions = (Vt.T / np.where(values > 1e-9 * values[0], values, np.inf)) / scales[:, None]
        h, slopes = h.astype(LONG), self.l1 * np.sign(h)
        for _ in range(3):
            gradient = (self.A @ h - self.b) @ self.A + self.l2 * h + slopes
            h[support] -= directions @ (gradient[support] @ directions)
        return h

    def least_found(self, h, positive):
        """Return an upper bound on the optimum: the best that other methods make of h."""
        if not self.l1.any() and not positive:
            return self.at_best_intercept(self.newton(0 * h, np.arange(len(h))))
        h = h.astype(LONG)
        for _ in range(2):
            residual = self.b - self.A @ h
            for j in np.flatnonzero(self.norms > 0):
                pull = self.A[:, j] @ residual + self.norms[j] ** 2 * h[j]
                excess = max((pull if positive else abs(pull)) - self.l1[j], 0)
                new = np.sign(pull) * excess / (self.norms[j] ** 2 + self.l2[j])
                residual -= (new - h[j]) * self.A[:, j]
                h[j] = new
            if h.any():
                step = self.newton(h, np.flatnonzero(h)) - h
                trials = [h + step / 2**k for k in range(0, 12, 2)]
                trials = [np.where(t * h > 0, t, 0) for t in trials]
                h = min([h, *trials], key=self.at_best_intercept)
        return self.at_best_intercept(h)


def _model(rng, table):
    k = table.X.shape[1]
    options = {"fit_intercept": bool(rng.random() < 0.9)}
    kind = rng.choice(["LinearRegression", "Ridge", "Lasso", "ElasticNet", "RidgeCV", "LassoCV"],
                      p=[0.25, 0.3, 0.22, 0.1, 0.1, 0.03])  # fmt: skip
    if kind.endswith("CV") and table.X.size > 10**5:
        kind = kind[:-2]
    if kind == "Ridge":
        options["alpha"] = 10 ** rng.uniform(-6, 3)
    elif kind in ("Lasso", "ElasticNet"):
        options["alpha"] = 10 ** rng.uniform(-4, 0)
    if kind != "LinearRegression" and rng.random() < 0.1:
        options["penalty_factor"] = np.r_[rng.uniform(0.5, 2, k - 1), 0]
    if not kind.endswith("CV") and rng.random() < 0.07:
        options["positive"] = True
    return getattr(dualfit, kind)(**options)


def draw_case(seed):
    rng = np.random.default_rng(seed)
    shapes = LARGE_SHAPES if rng.random() < 0.03 else SHAPES
    table = draw(rng, *shapes[rng.integers(len(shapes))])
    return table, _model(rng, table)


def check(seed):
    """Return how the fit ended, or raise an AssertionError if it is wrong without a word."""
    table, model = draw_case(seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(table.held(), table.y, table.weights)
    proof = model.certificate_
    has_warned = any(issubclass(warning.category, ConvergenceWarning) for warning in caught)
    assert proof.converged or has_warned

    factors = getattr(model, "penalty_factor", None)
    factors = np.ones(len(model.coef_)) if factors is None else factors
    ratio = getattr(model, "l1_ratio", 0.0)
    scale = table.row_weights.sum() if ratio else 1.0  # LASSO's objective is a mean
    lam = scale * getattr(model, "alpha_", getattr(model, "alpha", 0.0)) * factors
    objective = Objective(table, ratio * lam, (1 - ratio) * lam, model.fit_intercept)
    own = objective.of_model(model.coef_, model.intercept_) / scale
    least = min(objective.least_found(model.coef_, model.positive) / scale, own)
    slack = 1e-7 * own + 1e-13 * (objective.b @ objective.b) / scale
    assert abs(proof.primal - own) <= slack, f"primal {proof.primal}, but the model's is {own}"
    assert proof.dual <= least + slack, f"dual {proof.dual}, but {least} can be reached"
    if proof.converged:
        assert own <= least + 2 * slack, f"converged at {own}, but {least} can be reached"
        assert proof.relative_gap <= 1e-7, str(proof)
    return "converged" if proof.converged else "unconverged"
