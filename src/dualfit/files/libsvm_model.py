"""LIBSVM's model file.

In the file, classes come in any order, and the first of a pair is the positive one. In memory they
are sorted, and of two classes the second is positive, as in the estimators.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import IO, Any

import numpy as np
from scipy import sparse

from dualfit.data.layout import without_empty_columns
from dualfit.files import libsvm_data
from dualfit.files.atomic import replacing
from dualfit.files.libsvm_data import LARGEST_INDEX, number_text
from dualfit.files.sources import PathLike, opened
from dualfit.kernels.any_width import AnyWidth
from dualfit.kernels.expansion import Expansion
from dualfit.kernels.functions import Kernel
from dualfit.kernels.given import GivenExpansion
from dualfit.kernels.linear import LinearExpansion
from dualfit.kernels.polynomial import PolynomialExpansion
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.warning import warn
from dualfit.solvers.svm.one_vs_one import by_pair, pair_count, pair_number

KINDS = ("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr")
KERNELS = {
    "linear": "linear",
    "polynomial": "poly",
    "rbf": "rbf",
    "sigmoid": "sigmoid",
    "precomputed": "precomputed",
}
KERNEL_PARAMETERS = {
    "poly": ("degree", "gamma", "coef0"),
    "rbf": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
}
DENSITY_MARKS = 10
# LIBSVM's rho is infinite for a pair with a class of weight 0. This outweighs any kernel sum too.
INFINITE_RHO = 1e100
CERTAIN_SLOPE = 40.0  # of a sigmoid that turns decision values of ±1 into probabilities of 0 and 1
LONGEST_HEADER_LINE = 2**27
# Rounding in Σβx, in units of the spread of the decision values, beyond which w itself is saved.
LINEAR_MISMATCH = 1e-4
POLYNOMIAL_MISMATCH = 1e-2  # of the spread of the decision values: ten times the usual tolerance
_KEYS = {"svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv", "rho"}
_KEYS |= {"label", "probA", "probB", "prob_density_marks", "nr_sv"}


@dataclass(frozen=True)
class LibsvmModel:
    kind: str
    kernel: Kernel
    vectors: Matrix  # sparse. For a precomputed kernel, its one column holds their column numbers.
    coefficients: Array  # a row for each vector
    intercepts: Array
    counts: Array  # of vectors, for each class
    labels: Array | None = None
    precedence: Array | None = None  # the classes in the order of the file, which settles ties
    sigmoids: Array | None = None
    sigma: float | None = None  # the Laplace scale of a regression's errors
    marks: Array | None = None  # a one-class machine's quantiles

    @property
    def classes(self) -> Array:
        """Of each vector."""
        return np.arange(len(self.counts)).repeat(self.counts)

    @cached_property
    def function(self) -> AnyWidth:
        coefficients = by_pair(self.coefficients, self.classes)
        if self.kernel.name == "precomputed":
            return AnyWidth(GivenExpansion(coefficients, None, self.columns))
        if self.kernel.name != "linear":
            return AnyWidth(Expansion(self.kernel, self.vectors, coefficients))
        used, (vectors,) = without_empty_columns(self.vectors)
        w = sparse.csr_array(coefficients.T) @ vectors
        return AnyWidth(LinearExpansion.of(w, np.zeros(w.shape[1]), used, self.vectors))

    @property
    def columns(self) -> Array:
        return np.asarray(self.vectors[:, :1].toarray()[:, 0].astype(np.int64))

    def with_plane(self, w: Matrix) -> "LibsvmModel":
        """On badly scaled data Σβx loses the digits of `w`. Then w itself is the vector."""
        if not self.vectors.shape[0]:
            return self
        rows = self.vectors[:: self.vectors.shape[0] // 256 + 1]
        exact = AnyWidth(LinearExpansion(w, np.empty(0)))(rows, np.transpose, 1)
        error = abs(self.function(rows, np.transpose, 1) - exact).max()
        if error <= LINEAR_MISMATCH * np.ptp(exact, axis=0).max():
            return self
        first, second = np.triu_indices(max(len(self.counts), 2), 1)
        coefficients = np.eye(self.coefficients.shape[1])[second - 1]
        counts = np.bincount(first, minlength=len(self.counts))
        return replace(self, vectors=sparse.csr_array(w), coefficients=coefficients, counts=counts)

    def among(self, labels: Array, precedence: Array) -> "LibsvmModel":
        """Add the classes of weight 0, which have no vectors and lose to each of the others."""
        assert self.labels is not None
        k = len(labels)
        own = np.searchsorted(labels, self.labels)
        model = self._negated_if_binary()
        slots = np.arange(len(own) - 1)
        row_classes = self.classes[:, None]
        others = own[slots + (slots >= row_classes)]
        coefficients = np.zeros((len(self.coefficients), k - 1))
        columns = others - (others > own[row_classes])
        np.put_along_axis(coefficients, columns, model.coefficients, axis=1)
        counts = np.zeros(k, int)
        counts[own] = self.counts

        first, second = np.triu_indices(k, 1)
        has_weight = np.isin(labels, self.labels)
        is_trained = has_weight[first] & has_weight[second]
        intercepts = np.where(has_weight[first], 1.0, -1.0)
        intercepts[is_trained] = model.intercepts
        sigmoids = None
        if model.sigmoids is not None:
            sigmoids = np.tile([CERTAIN_SLOPE, 0.0], (len(first), 1))
            sigmoids[is_trained] = model.sigmoids
        parts = coefficients, intercepts, counts, labels, precedence, sigmoids
        return LibsvmModel(self.kind, self.kernel, self.vectors, *parts)._negated_if_binary()

    def warn_unless_like(self, exact: PolynomialExpansion, vectors: Matrix) -> None:
        """The file holds only ΣβK, which may lose the digits of the weights on the monomials.

        `vectors` are this model's, on the columns that `exact` takes.
        """
        if not vectors.shape[0]:
            return
        sample = slice(None, None, vectors.shape[0] // 256 + 1)
        right = exact(vectors[sample], np.transpose, 1)
        error = abs(self.function(self.vectors[sample], np.transpose, 1) - right).max()
        if not error <= POLYNOMIAL_MISMATCH * max(np.ptp(right, axis=0).max(), 1e-300):
            warn(
                f"LIBSVM's file cannot hold this polynomial model's digits: its decision values "
                f"will be off by up to {error:.1g}. Scale the features, or use dualfit.save."
            )

    def _negated_if_binary(self) -> "LibsvmModel":
        if len(self.counts) != 2:
            return self
        sigmoids = None if self.sigmoids is None else self.sigmoids * [1, -1]
        return replace(
            self, coefficients=-self.coefficients, intercepts=-self.intercepts, sigmoids=sigmoids
        )

    def _rearranged(self, order: Array) -> "LibsvmModel":
        """With the class `order[k]` in place k. A pair whose classes swap changes its sign."""
        assert self.labels is not None
        k, place = len(order), np.argsort(order)
        rows = np.argsort(place[self.classes], kind="stable")
        own, slots = self.classes[rows, None], np.arange(k - 1)
        other = order[slots + (slots >= place[own])]
        signs = np.where((own < other) == (place[own] < place[other]), 1, -1)
        coefficients = signs * self.coefficients[rows[:, None], other - (other > own)]
        first, second = (order[side] for side in np.triu_indices(k, 1))
        pairs, signs, sigmoids = (
            pair_number(first, second, k),
            np.sign(second - first),
            self.sigmoids,
        )
        if sigmoids is not None:
            sigmoids = np.column_stack([sigmoids[pairs, 0], signs * sigmoids[pairs, 1]])
        return replace(
            self,
            vectors=self.vectors[rows],
            coefficients=coefficients,
            intercepts=signs * self.intercepts[pairs],
            counts=self.counts[order],
            labels=self.labels[order],
            precedence=place,
            sigmoids=sigmoids,
        )


def write(model: LibsvmModel, path: PathLike) -> None:
    kernel = model.kernel
    if model.labels is not None:
        order = np.arange(len(model.labels)) if model.precedence is None else model.precedence
        model = model._negated_if_binary()._rearranged(order)
    if model.labels is not None and ((model.labels % 1 != 0) | (abs(model.labels) >= 2**31)).any():
        warn("LIBSVM's own programs take only whole labels, so only dualfit can read this model.")
    slopes, offsets = (None, None) if model.sigmoids is None else -model.sigmoids.T
    header: dict[str, Any] = {
        name: getattr(kernel, name) for name in KERNEL_PARAMETERS.get(kernel.name, ())
    }
    header |= {
        "nr_class": model.coefficients.shape[1] + 1,
        "total_sv": len(model.coefficients),
        "rho": -model.intercepts,
        "label": model.labels,
        "probA": model.sigma if slopes is None else slopes,
        "probB": offsets,
        "prob_density_marks": model.marks,
        "nr_sv": None if model.labels is None else model.counts,
    }
    kernel_type = {ours: theirs for theirs, ours in KERNELS.items()}[kernel.name]
    lines = [f"svm_type {model.kind}", f"kernel_type {kernel_type}"]
    lines += [
        " ".join([key, *map(number_text, np.ravel(values).tolist())])
        for key, values in header.items()
        if values is not None
    ]
    with replacing(path) as file:
        file.write("\n".join([*lines, "SV\n"]).encode())
        libsvm_data.write(file, model.coefficients, model.vectors)


class _Header:
    def __init__(self, file: IO[bytes], path: PathLike) -> None:
        self._path, self.lines = path, 0
        self._words: dict[str, list[str]] = {}
        while True:
            line, self.lines = file.readline(LONGEST_HEADER_LINE), self.lines + 1
            key, *words = line.decode("utf-8-sig", "replace").split() or [""]
            if key == "SV" and not words:
                return
            if not line:
                raise self.error("it ends before the line 'SV'")
            if key in self._words or (key and key not in _KEYS):
                raise self.error(f"line {self.lines} has an unexpected {key[:30]!r}")
            if key:
                self._words[key] = words

    def __contains__(self, key: str) -> bool:
        return key in self._words

    def error(self, cause: str) -> ValueError:
        return ValueError(f"{self._path}: this is not a whole LIBSVM model: {cause}.")

    def word(self, key: str, options: Any) -> str:
        if (word := " ".join(self._words.get(key, ()))) not in options:
            raise self.error(f"{key} must be one of {', '.join(options)}")
        return word

    def numbers(
        self, key: str, count: int = 1, least: float = -math.inf, limit: float = math.inf
    ) -> Array:
        """Given a `limit`, an infinite number is read as that."""
        try:
            values = np.array(self._words.get(key, ()), float)
        except ValueError:
            values = np.empty(0)
        values = np.where(np.isinf(values), np.copysign(limit, values), values)
        if len(values) != count or not np.isfinite(values).all():
            raise self.error(f"{key} must have {count} finite number{'s' * (count != 1)}")
        if (values < least).any():
            raise self.error(f"{key} must be at least {least}")
        return values

    def counts(self, key: str, count: int = 1, least: int = 0) -> Array:
        values = self.numbers(key, count, least)
        if (values % 1).any() or values.max() > LARGEST_INDEX:
            raise self.error(f"{key} must be whole, and at most {LARGEST_INDEX:,}")
        return values.astype(np.int64)

    def kernel(self) -> Kernel:
        name = KERNELS[self.word("kernel_type", KERNELS)]
        needed = KERNEL_PARAMETERS.get(name, ())
        return Kernel(
            name,
            self.numbers("gamma", least=0).item() if "gamma" in needed else 0.0,
            self.counts("degree").item() if "degree" in needed else 3,
            self.numbers("coef0").item() if "coef0" in needed else 0.0,
        )


def read(path: PathLike) -> LibsvmModel:
    with opened(path) as file:
        header = _Header(file, path)
        kind, kernel = header.word("svm_type", KINDS), header.kernel()
        k = header.counts("nr_class", least=1).item() if kind.endswith("svc") else 2
        limit = math.inf if kind.endswith("svr") else INFINITE_RHO
        intercepts = -header.numbers("rho", pair_count(k), limit=limit)
        total = header.counts("total_sv")
        if k == 1 and total[0]:
            raise header.error("with one label, it can have no support vectors")
        parts = libsvm_data.blocks(file, path, k - 1, header.lines + 1, must_end_line=True)
        coefficients, vectors, _ = libsvm_data.joined(parts, k - 1)
    if len(coefficients) != total[0]:
        raise header.error(f"it has {len(coefficients)} of its {total[0]} support vectors")
    if kernel.name == "precomputed":
        serials = vectors[:, :1].toarray()
        if (serials % 1).any() or not ((serials >= 1) & (serials <= LARGEST_INDEX)).all():
            raise header.error("each support vector must be 0:serial_number")
    model = LibsvmModel(kind, kernel, vectors, coefficients, intercepts, total)
    if kind == "one_class":
        has_marks = "prob_density_marks" in header
        marks = header.numbers("prob_density_marks", DENSITY_MARKS) if has_marks else None
        return replace(model, marks=marks)
    if kind.endswith("svr"):
        return replace(model, sigma=header.numbers("probA").item() if "probA" in header else None)
    labels, counts, sigmoids = header.numbers("label", k), header.counts("nr_sv", k), None
    if len(set(labels)) < k or counts.sum() != total[0]:
        raise header.error("its labels repeat, or nr_sv does not add up to total_sv")
    if "probA" in header or "probB" in header:
        sigmoids = -np.column_stack(
            [header.numbers(key, len(intercepts)) for key in ("probA", "probB")]
        )
    model = replace(model, labels=labels, counts=counts, sigmoids=sigmoids)
    return model._rearranged(np.argsort(labels))._negated_if_binary()
