"""Read and write LIBSVM's model file."""

import codecs
import math
from collections.abc import Collection
from dataclasses import replace
from typing import IO

import numpy as np
from numpy.typing import ArrayLike

from dualfit.files import libsvm_data
from dualfit.files.atomic import replacing
from dualfit.files.libsvm_data import LARGEST_INDEX, number_text
from dualfit.files.libsvm_model import DENSITY_MARKS, KERNELS, KINDS, LibsvmModel
from dualfit.files.sources import PathLike, opened
from dualfit.kernels.functions import Kernel
from dualfit.runtime.arrays import Array
from dualfit.runtime.text import plural
from dualfit.runtime.warning import warn
from dualfit.solvers.svm.one_vs_one import pair_count

KERNEL_PARAMETERS = {
    "poly": ("degree", "gamma", "coef0"),
    "rbf": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
}
# LIBSVM's rho is infinite for a pair with a class of weight 0. This outweighs any kernel sum too.
INFINITE_RHO = 1e100
LONGEST_HEADER_LINE = 2**27  # bytes: rho has a number for each pair of classes
FIRST_BYTES = 256  # enough to get past blank lines to the first word
_KEYS = {"svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv", "rho"}
_KEYS |= {"label", "probA", "probB", "prob_density_marks", "nr_sv"}


def write(model: LibsvmModel, path: PathLike) -> None:
    if model.labels is not None:
        if ((model.labels % 1 != 0) | (abs(model.labels) >= 2**31)).any():
            warn(
                "LIBSVM's own programs take only whole labels, so only dualfit can read this model."
            )
        model = model.in_file_order()
    kernel_type = {ours: theirs for theirs, ours in KERNELS.items()}[model.kernel.name]
    lines = [f"svm_type {model.kind}", f"kernel_type {kernel_type}"]
    for key, values in _header_numbers(model).items():
        if values is not None:
            lines.append(" ".join([key, *map(number_text, np.ravel(values).tolist())]))
    with replacing(path) as file:
        file.write("\n".join([*lines, "SV\n"]).encode())
        libsvm_data.write(file, model.coefficients, model.vectors)


def _header_numbers(model: LibsvmModel) -> dict[str, ArrayLike | None]:
    """Return the header's numbers in LIBSVM's order, with None for a line that is left out."""
    kernel = model.kernel
    slopes, offsets = (None, None) if model.sigmoids is None else -model.sigmoids.T
    return {
        **{name: getattr(kernel, name) for name in KERNEL_PARAMETERS.get(kernel.name, ())},
        "nr_class": model.coefficients.shape[1] + 1,
        "total_sv": len(model.coefficients),
        "rho": -model.intercepts,
        "label": model.labels,
        "probA": model.sigma if slopes is None else slopes,
        "probB": offsets,
        "prob_density_marks": model.marks,
        "nr_sv": None if model.labels is None else model.counts,
    }


class _Header:
    """The lines before the support vectors. Each is checked when it is asked for."""

    def __init__(self, file: IO[bytes], path: PathLike) -> None:
        self.lines = 0
        self._path = path
        self._words: dict[str, list[str]] = {}
        while True:
            line = file.readline(LONGEST_HEADER_LINE)
            self.lines += 1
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

    def word(self, key: str, options: Collection[str]) -> str:
        if (word := " ".join(self._words.get(key, ()))) not in options:
            raise self.error(f"{key} must be one of {', '.join(options)}")
        return word

    def numbers(
        self, key: str, count: int = 1, least: float = -math.inf, limit: float = math.inf
    ) -> Array:
        """Read so many finite numbers. Given a `limit`, an infinite one is read as that."""
        try:
            values = np.array(self._words.get(key, ()), float)
        except ValueError:
            values = np.empty(0)
        values = np.where(np.isinf(values), np.copysign(limit, values), values)
        if len(values) != count or not np.isfinite(values).all():
            raise self.error(f"{key} must have {count} finite {plural('number', count)}")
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


def is_one(path: PathLike) -> bool:
    """Tell whether the file, packed or not, starts as a LIBSVM model does."""
    with open(path, "rb") as file:
        if file.read(2) == b"PK":  # a zip archive, as dualfit's own models are
            return False
    with opened(path) as file:
        return file.read(FIRST_BYTES).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"svm_type")


def read(path: PathLike) -> LibsvmModel:
    with opened(path) as file:
        header = _Header(file, path)
        kind = header.word("svm_type", KINDS)
        kernel = header.kernel()
        n_classes = header.counts("nr_class", least=1).item() if kind.endswith("svc") else 2
        limit = math.inf if kind.endswith("svr") else INFINITE_RHO
        intercepts = -header.numbers("rho", pair_count(n_classes), limit=limit)
        total = header.counts("total_sv").item()
        if n_classes == 1 and total:
            raise header.error("with one label, it can have no support vectors")
        leading = n_classes - 1
        parts = libsvm_data.blocks(file, path, leading, header.lines + 1, must_end_line=True)
        coefficients, vectors, _ = libsvm_data.joined(parts, leading)
    if len(coefficients) != total:
        raise header.error(f"it has {len(coefficients)} of its {total} support vectors")
    if kernel.name == "precomputed":
        serials = vectors[:, :1].toarray()
        if (serials % 1).any() or not ((serials >= 1) & (serials <= LARGEST_INDEX)).all():
            raise header.error("each support vector must be 0:serial_number")
    model = LibsvmModel(kind, kernel, vectors, coefficients, intercepts, np.array([total]))
    if kind.endswith("svc"):
        return _with_classes(model, header, n_classes)
    if kind == "one_class" and "prob_density_marks" in header:
        return replace(model, marks=header.numbers("prob_density_marks", DENSITY_MARKS))
    if kind.endswith("svr") and "probA" in header:
        return replace(model, sigma=header.numbers("probA").item())
    return model


def _with_classes(model: LibsvmModel, header: _Header, n_classes: int) -> LibsvmModel:
    labels = header.numbers("label", n_classes)
    counts = header.counts("nr_sv", n_classes)
    if len(set(labels)) < n_classes or counts.sum() != len(model.coefficients):
        raise header.error("its labels repeat, or nr_sv does not add up to total_sv")
    sigmoids = None
    if "probA" in header or "probB" in header:
        slopes = header.numbers("probA", len(model.intercepts))
        offsets = header.numbers("probB", len(model.intercepts))
        sigmoids = -np.column_stack([slopes, offsets])
    return replace(model, labels=labels, counts=counts, sigmoids=sigmoids).in_sorted_order()
