"""Train and predict with LIBSVM's conventions. It avoids scikit-learn, which is slow to load."""

import itertools
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from dualfit.files.libsvm_data import Lines, number_text
from dualfit.files.libsvm_model import DENSITY_MARKS, KERNELS, KINDS, LibsvmModel
from dualfit.kernels.functions import Kernel
from dualfit.kernels.linear import LinearExpansion
from dualfit.kernels.polynomial import PolynomialExpansion
from dualfit.kernels.training import KernelChoice
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import warn_unless_converged
from dualfit.runtime.threads import thread_count
from dualfit.runtime.warning import warn
from dualfit.solvers.svm import decisions
from dualfit.solvers.svm.calibration import FOLDS
from dualfit.solvers.svm.one_vs_one import MOST_CLASSES, by_pair, pair_number
from dualfit.solvers.svm.problem import Settings
from dualfit.solvers.svm.training import Trained, Trainer

OUTLYING_ERROR = 5 * 2**0.5  # mean errors: five standard deviations of a Laplace distribution
OUTERMOST_PROBABILITY = 0.001


def _values(model: LibsvmModel, X: Matrix, finish: decisions.Finish, only_sign: bool) -> Array:
    return decisions.evaluate(
        model.function, model.intercepts, X, finish, thread_count(), only_sign
    )


def predict(model: LibsvmModel, X: Matrix) -> Array:
    if model.labels is not None:
        k, precedence = len(model.labels), model.precedence
        return model.labels[_values(model, X, lambda f: decisions.winners(f, k, precedence), True)]
    values = _values(model, X, lambda f: f[0], model.kind == "one_class")
    return np.where(values > 0, 1.0, -1.0) if model.kind == "one_class" else values


def predict_probabilities(model: LibsvmModel, X: Matrix) -> tuple[Array, Array]:
    """The likeliest labels, and a column for each class in the order of the file."""
    if model.marks is not None:
        values = _values(model, X, lambda f: f[0], False)
        shares = (values[:, None] >= model.marks).mean(axis=1)
        normal = shares.clip(OUTERMOST_PROBABILITY, 1 - OUTERMOST_PROBABILITY)
        return np.where(values > 0, 1.0, -1.0), np.column_stack([normal, 1 - normal])
    labels, sigmoids = model.labels, model.sigmoids
    assert labels is not None
    assert sigmoids is not None
    if len(labels) == 1:
        return labels.repeat(X.shape[0]), np.ones((X.shape[0], 1))
    p = _values(model, X, lambda f: decisions.probabilities(f, sigmoids, len(labels)), False)
    p = p[:, model.precedence]
    return labels[model.precedence][p.argmax(axis=1)], p


@dataclass
class Recipe:
    """A training file, with svm-train's options at their defaults."""

    data: Lines
    path: str
    svm_type: int = 0
    kernel_type: int = 2
    degree: int = 3
    gamma: float = 0.0
    coef0: float = 0.0
    C: float = 1.0
    nu: float = 0.5
    epsilon: float = 0.1
    cache_size: float = 100.0
    tol: float = 1e-3
    shrinking: int = 1
    probability: int = 0
    weights: dict[float, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.kind, self.y = KINDS[self.svm_type], self.data.leading[:, 0]
        gamma = self.gamma or 1 / max(self.data.X.shape[1] - 1, 1)
        self.kernel = Kernel(
            list(KERNELS.values())[self.kernel_type], gamma, self.degree, self.coef0
        )
        if self.weights and self.kind != "c_svc":
            warn("-wi has no effect except in C-SVC.")
            self.weights = {}
        for label in self.weights:
            if label not in self.y:
                warn(f"The label {number_text(label)} of -w is not in {self.path}.")
        weightless = [label for label, weight in self.weights.items() if not weight]
        self._has_weight = ~np.isin(self.y, weightless)
        if not self._has_weight.any():
            raise ValueError(f"{self.path}: -w gives every label the weight 0.")

    @cached_property
    def _serials(self) -> Array:
        """For a precomputed kernel: the column that holds the values with each row."""
        X = self.data.X
        serials = X[:, :1].toarray()[:, 0]
        if (is_bad := (serials % 1 != 0) | (serials < 1) | (serials >= X.shape[1])).any():
            raise ValueError(
                f"{self.path}, line {self.data.numbers[is_bad.argmax()]}: with -t 4, a line must "
                f"start with 0:serial_number, from 1 to {X.shape[1] - 1}."
            )
        return np.asarray(serials.astype(np.int64))

    def _fit(self, rows: Array, calibrate: bool = False) -> tuple[LibsvmModel, Trained]:
        X, y, kernel, labels, precedence = self.data.X, self.y[rows], self.kernel, None, None
        X, ones = X if len(rows) == X.shape[0] else X[rows], np.ones(len(rows))
        if kernel.name == "precomputed":
            memory.require(24.0 * len(rows) ** 2, "The precomputed kernel", "Use fewer rows.")
            X = X[:, self._serials[rows]].toarray()
        trainer = Trainer(
            KernelChoice(kernel.name, kernel.gamma, kernel.degree, kernel.coef0),
            Settings(
                self.tol, np.inf, bool(self.shrinking), self.cache_size * 2**20, thread_count()
            ),
            Budget(),
            1.0 if self.kind == "nu_svc" else self.C,
            None if self.kind in ("c_svc", "epsilon_svr") else self.nu,
        )
        if self.kind == "one_class":
            trained = trainer.one_class(X, ones)
        elif self.kind.endswith("svr"):
            trained = trainer.regressor(X, y, ones, self.epsilon if trainer.nu is None else None)
        else:
            labels, precedence, classes, factors = self._classes(y)
            trained = trainer.classifier(X, classes, factors[classes], factors, calibrate)
        machine, vectors = trained.machine, trained.vectors
        warn_unless_converged(machine.certificate)
        if kernel.name == "precomputed":
            vectors = sparse.csr_array(self._serials[rows[trained.support], None] * 1.0)
        parts = machine.coefficients, machine.intercepts, trained.counts
        model = LibsvmModel(
            self.kind, kernel, vectors, *parts, labels, precedence, machine.sigmoids
        )
        if isinstance(trained.function, LinearExpansion):
            model = model.with_plane(trained.function.w)
        elif isinstance(trained.function, PolynomialExpansion):
            model.warn_unless_like(trained.function, vectors)
        return model, trained

    def _classes(self, y: Array) -> tuple[Array, Array, Array, Array]:
        """The labels, their order of appearance, each row's class, and each class's weight."""
        labels, first, classes = np.unique(y, return_index=True, return_inverse=True)
        if not 2 <= len(labels) <= MOST_CLASSES:
            raise ValueError(
                f"{self.path}: classification takes 2 to {MOST_CLASSES:,} labels, but there are "
                f"{len(labels):,}. For one class use -s 2, and for regression -s 3."
            )
        precedence = np.array([1, 0]) if labels.tolist() == [-1, 1] else np.argsort(first)
        return labels, precedence, classes, np.array([self.weights.get(k, 1.0) for k in labels])

    def _is_foregone(self, rows: Array) -> bool:
        """Whether these rows leave no two of the file's classes to tell apart."""
        return self.kind.endswith("svc") and len(np.unique(self.y[rows])) < 2 and np.ptp(self.y) > 0

    def _constant_model(self, label: float) -> LibsvmModel:
        sigmoids = np.empty((0, 2)) if self.probability else None
        parts = np.empty((0, 0)), np.empty(0), np.zeros(1, int), np.array([label])
        vectors = sparse.csr_array((0, 1))
        return LibsvmModel(self.kind, self.kernel, vectors, *parts, sigmoids=sigmoids)

    def held_out(self, folds: int) -> Array:
        """Each row's prediction by a model that has not seen it, on seeded, stratified folds."""
        order, predicted = np.random.default_rng(0).permutation(len(self.y)), np.empty(len(self.y))
        if self.kind.endswith("svc"):
            order = order[np.argsort(self.y[order], kind="stable")]
        if len(order) < 2:
            raise ValueError(f"{self.path}: cross-validation needs more than one row.")
        weighted = self._has_weight.nonzero()[0]
        for fold in range(min(folds, len(order))):
            test = order[fold::folds]
            train = np.setdiff1d(weighted, test)
            if self._is_foregone(train):
                predicted[test] = self.y[(train if len(train) else weighted)[0]]
            else:
                predicted[test] = predict(self._fit(train)[0], self.data.X[test])
        return predicted

    def train(self) -> tuple[LibsvmModel, list[str]]:
        """The model, and the lines that svm-train prints."""
        rows = self._has_weight.nonzero()[0]
        if self._is_foregone(rows):
            label = self.y[rows[0]]
            warn(f"Only the label {number_text(label)} has weight, so it is always predicted.")
            return self._constant_model(label).among(*self._classes(self.y)[:2]), ["Total nSV = 0"]
        model, trained = self._fit(rows, bool(self.probability))
        lines = self._results(model, trained)
        if len(rows) < len(self.y):
            model = model.among(*self._classes(self.y)[:2])
        if self.probability and self.kind.endswith("svr"):
            errors = abs(self.y - self.held_out(FOLDS))
            sigma = float(errors[errors <= OUTLYING_ERROR * errors.mean()].mean())
            model, lines = replace(model, sigma=sigma), [*error_model(sigma), *lines]
        elif self.probability and self.kind == "one_class":
            model = replace(model, marks=_marks(_values(model, self.data.X, lambda f: f[0], False)))
        return model, [*lines, f"certificate: {trained.machine.certificate}"]

    def _results(self, model: LibsvmModel, trained: Trained) -> list[str]:
        machine, n = trained.machine, len(self.y)
        classes = np.arange(len(trained.counts)).repeat(trained.counts)
        by_machine = sparse.csc_array(by_pair(machine.coefficients, classes))
        if model.labels is None:
            beta, bound = abs(by_machine.data), 1.0 if self.kind == "one_class" else self.C
            found = {
                "epsilon_svr": [f"nu = {beta.sum() / (self.C * n):f}"],
                "nu_svr": [f"epsilon = {machine.epsilon:f}"],
            }.get(self.kind, [])
            objective, rho = machine.objective, -machine.intercepts[0]
            return _result(machine.steps[0], found, objective, rho, beta / bound)

        assert model.precedence is not None
        assert machine.squared_norms is not None
        _, _, labels, factors = self._classes(self.y[self._has_weight])
        k = len(model.labels)
        lines = []
        sizes, pairs = np.bincount(labels), list(itertools.combinations(range(k), 2))
        for i, j in model.precedence[np.array(pairs)].tolist():
            p, size = pair_number(i, j, k), sizes[i] + sizes[j]
            stored = slice(*by_machine.indptr[p : p + 2])
            alpha, objective = abs(by_machine.data[stored]), machine.squared_norms[p] / 2
            if self.kind == "nu_svc":
                C = alpha.sum() / (self.nu * size)
                found = [f"C = {C:f}"]
            else:
                C, objective = (
                    self.C * factors[classes[by_machine.indices[stored]]],
                    objective - alpha.sum(),
                )
                found = [f"nu = {alpha.sum() / (self.C * factors[i] * size):f}"]
                found *= bool(factors[i] == factors[j])
            rho = machine.intercepts[p] * (-1 if (i < j) == (k > 2) else 1)
            lines += _result(machine.steps[p], found, objective, rho, alpha / C)
        return [*lines, f"Total nSV = {len(classes)}"]


def _result(
    steps: int, found: list[str], objective: float, rho: float, fullness: Array
) -> list[str]:
    return [
        f"optimization finished, #iter = {steps}",
        *found,
        f"obj = {objective:f}, rho = {rho:f}",
        f"nSV = {len(fullness)}, nBSV = {np.count_nonzero(fullness > 1 - 1e-9)}",
    ]


def error_model(sigma: float) -> list[str]:
    return [
        "Prob. model for test data: target value = predicted value + z,",
        f"z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma={sigma:g}",
    ]


def _marks(values: Array) -> Array | None:
    """Midway between the quintiles of the negative decision values, and of the others."""
    half, values = DENSITY_MARKS // 2, np.sort(values)
    outside, inside, steps = values[values < 0], values[values >= 0], np.arange(half)
    if min(len(outside), len(inside)) < half:
        warn(f"Probabilities need {half} rows on each side of the boundary; the model has none.")
        return None
    below, above = (
        outside[steps * len(outside) // half],
        inside[(steps + 1) * len(inside) // half - 1],
    )
    edges = np.concatenate([below, [0], above])
    return np.asarray((edges[:-1] + edges[1:]) / 2)
