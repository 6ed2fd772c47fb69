"""Train with LIBSVM's conventions. This avoids scikit-learn, which is slow to load."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dualfit.cli.libsvm_output import error_model, machine_lines
from dualfit.cli.libsvm_prediction import decision_values, predict
from dualfit.files.libsvm_data import Lines, number_text
from dualfit.files.libsvm_model import DENSITY_MARKS, KERNELS, KINDS, LibsvmModel
from dualfit.kernels.functions import Kernel
from dualfit.kernels.linear import LinearExpansion
from dualfit.kernels.polynomial import PolynomialExpansion
from dualfit.kernels.training import KernelChoice
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import warn_unless_converged
from dualfit.runtime.threads import thread_count
from dualfit.runtime.warning import warn
from dualfit.solvers.svm.calibration import FOLDS
from dualfit.solvers.svm.one_vs_one import MOST_CLASSES, by_pair, pair_number
from dualfit.solvers.svm.problem import Settings
from dualfit.solvers.svm.training import Trained, Trainer

OUTLYING_ERROR = 5 * 2**0.5  # mean errors: five standard deviations of a Laplace distribution
PRECOMPUTED_BYTES = 24.0  # for each kernel value, which is held both sparse and dense


class _Classes(NamedTuple):
    labels: Array  # sorted
    precedence: Array  # the classes in LIBSVM's order, which is that of their first rows
    of_rows: Array
    factors: Array  # on C, for each class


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
        self.kind = KINDS[self.svm_type]
        self.y = self.data.leading[:, 0]
        gamma = self.gamma or 1 / max(self.data.X.shape[1] - 1, 1)
        name = list(KERNELS.values())[self.kernel_type]
        self.kernel = Kernel(name, gamma, self.degree, self.coef0)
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
        """Find, for each row, the column of a precomputed kernel that holds its values."""
        X = self.data.X
        serials = X[:, :1].toarray()[:, 0]
        if (is_bad := (serials % 1 != 0) | (serials < 1) | (serials >= X.shape[1])).any():
            raise ValueError(
                f"{self.path}, line {self.data.numbers[is_bad.argmax()]}: with -t 4, a line must "
                f"start with 0:serial_number, from 1 to {X.shape[1] - 1}."
            )
        return np.asarray(serials.astype(np.int64))

    def _fit(self, rows: Array, calibrate: bool = False) -> tuple[LibsvmModel, Trained]:
        X = self.data.X
        if len(rows) < X.shape[0]:
            X = X[rows]
        y = self.y[rows]
        ones = np.ones(len(rows))
        kernel = self.kernel
        labels = None
        precedence = None
        if kernel.name == "precomputed":
            size = PRECOMPUTED_BYTES * len(rows) ** 2
            memory.require(size, "The precomputed kernel", "Use fewer rows.")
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
        machine = trained.machine
        vectors = trained.vectors
        warn_unless_converged(machine.certificate)
        if kernel.name == "precomputed":
            vectors = sparse.csr_array(self._serials[rows[trained.support], None] * 1.0)
        model = LibsvmModel(
            self.kind,
            kernel,
            vectors,
            machine.coefficients,
            machine.intercepts,
            trained.counts,
            labels,
            precedence,
            machine.sigmoids,
        )
        if isinstance(trained.function, LinearExpansion):
            model = model.with_plane(trained.function.w)
        elif isinstance(trained.function, PolynomialExpansion):
            model.warn_unless_like(trained.function, vectors)
        return model, trained

    def _classes(self, y: Array) -> _Classes:
        labels, first, classes = np.unique(y, return_index=True, return_inverse=True)
        if not 2 <= len(labels) <= MOST_CLASSES:
            raise ValueError(
                f"{self.path}: classification takes 2 to {MOST_CLASSES:,} labels, but there are "
                f"{len(labels):,}. For one class use -s 2, and for regression -s 3."
            )
        precedence = np.array([1, 0]) if labels.tolist() == [-1, 1] else np.argsort(first)
        factors = np.array([self.weights.get(label, 1.0) for label in labels])
        return _Classes(labels, precedence, classes, factors)

    def _with_weightless_classes(self, model: LibsvmModel) -> LibsvmModel:
        classes = self._classes(self.y)
        return model.among(classes.labels, classes.precedence)

    def _has_one_class(self, rows: Array) -> bool:
        """Tell whether these rows leave no two of the file's classes to tell apart."""
        return self.kind.endswith("svc") and len(np.unique(self.y[rows])) < 2 and np.ptp(self.y) > 0

    def _constant_model(self, label: float) -> LibsvmModel:
        return LibsvmModel(
            self.kind,
            self.kernel,
            vectors=sparse.csr_array((0, 1)),
            coefficients=np.empty((0, 0)),
            intercepts=np.empty(0),
            counts=np.zeros(1, int),
            labels=np.array([label]),
            sigmoids=np.empty((0, 2)) if self.probability else None,
        )

    def held_out(self, folds: int) -> Array:
        """Predict each row by a model that has not seen it, on seeded, stratified folds."""
        order = np.random.default_rng(0).permutation(len(self.y))
        predicted = np.empty(len(self.y))
        if self.kind.endswith("svc"):
            order = order[np.argsort(self.y[order], kind="stable")]
        if len(order) < 2:
            raise ValueError(f"{self.path}: cross-validation needs more than one row.")
        weighted = self._has_weight.nonzero()[0]
        for fold in range(min(folds, len(order))):
            test = order[fold::folds]
            train = np.setdiff1d(weighted, test)
            if self._has_one_class(train):
                predicted[test] = self.y[(train if len(train) else weighted)[0]]
            else:
                predicted[test] = predict(self._fit(train)[0], self.data.X[test])
        return predicted

    def train(self) -> tuple[LibsvmModel, list[str]]:
        """Return the model, and the lines that svm-train prints."""
        rows = self._has_weight.nonzero()[0]
        if self._has_one_class(rows):
            label = self.y[rows[0]]
            warn(f"Only the label {number_text(label)} has weight, so it is always predicted.")
            return self._with_weightless_classes(self._constant_model(label)), ["Total nSV = 0"]
        model, trained = self._fit(rows, bool(self.probability))
        if model.labels is None:
            lines = list(self._single_machine_lines(trained))
        else:
            lines = list(self._pair_lines(model, trained))
        if len(rows) < len(self.y):
            model = self._with_weightless_classes(model)
        if self.probability and self.kind.endswith("svr"):
            errors = abs(self.y - self.held_out(FOLDS))
            sigma = float(errors[errors <= OUTLYING_ERROR * errors.mean()].mean())
            model = replace(model, sigma=sigma)
            lines = [*error_model(sigma), *lines]
        elif self.probability and self.kind == "one_class":
            model = replace(model, marks=_density_marks(decision_values(model, self.data.X)))
        return model, [*lines, f"certificate: {trained.machine.certificate}"]

    def _single_machine_lines(self, trained: Trained) -> Iterator[str]:
        machine = trained.machine
        beta = abs(_by_machine(trained).data)
        bound = 1.0 if self.kind == "one_class" else self.C
        equivalent = ""
        if self.kind == "epsilon_svr":
            equivalent = f"nu = {beta.sum() / (self.C * len(self.y)):f}"
        elif self.kind == "nu_svr":
            equivalent = f"epsilon = {machine.epsilon:f}"
        rho = -machine.intercepts[0]
        return machine_lines(machine.steps[0], equivalent, machine.objective, rho, beta / bound)

    def _pair_lines(self, model: LibsvmModel, trained: Trained) -> Iterator[str]:
        machine = trained.machine
        assert model.precedence is not None
        assert machine.squared_norms is not None
        by_machine = _by_machine(trained)
        classes = self._classes(self.y[self._has_weight])
        n_classes = len(classes.labels)
        sizes = np.bincount(classes.of_rows)
        factors = classes.factors
        vector_bounds = self.C * factors.repeat(trained.counts)
        for i, j in itertools.combinations(model.precedence.tolist(), 2):
            pair = int(pair_number(i, j, n_classes))
            n_rows = sizes[i] + sizes[j]
            stored = slice(*by_machine.indptr[pair : pair + 2])
            alpha = abs(by_machine.data[stored])
            objective = machine.squared_norms[pair] / 2
            equivalent = ""
            if self.kind == "nu_svc":
                bounds = alpha.sum() / (self.nu * n_rows)
                equivalent = f"C = {bounds:f}"
            else:
                bounds = vector_bounds[by_machine.indices[stored]]
                objective -= alpha.sum()
                if factors[i] == factors[j]:
                    equivalent = f"nu = {alpha.sum() / (self.C * factors[i] * n_rows):f}"
            # LIBSVM's positive class is i. Ours is the lower one, or of only two, the higher.
            positive = min(i, j) if n_classes > 2 else max(i, j)
            rho = -machine.intercepts[pair] if positive == i else machine.intercepts[pair]
            yield from machine_lines(
                machine.steps[pair], equivalent, objective, rho, alpha / bounds
            )
        yield f"Total nSV = {len(vector_bounds)}"


def _by_machine(trained: Trained) -> sparse.csc_array:
    """Return the multipliers, with a row for each vector and a column for each machine."""
    classes = np.arange(len(trained.counts)).repeat(trained.counts)
    return sparse.csc_array(by_pair(trained.machine.coefficients, classes))


def _density_marks(values: Array) -> Array | None:
    """Put marks midway between the quintiles of the negative decision values, and of the others."""
    half = DENSITY_MARKS // 2
    values = np.sort(values)
    outside = values[values < 0]
    inside = values[values >= 0]
    if min(len(outside), len(inside)) < half:
        warn(f"Probabilities need {half} rows on each side of the boundary; the model has none.")
        return None
    steps = np.arange(half)
    below = outside[steps * len(outside) // half]
    above = inside[(steps + 1) * len(inside) // half - 1]
    edges = np.concatenate([below, [0], above])
    return np.asarray((edges[:-1] + edges[1:]) / 2)
