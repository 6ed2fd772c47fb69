"""Kernel ridge among the functions on some landmarks: ridge on the landmarks' features."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dualfit.data.blocks import AnyRows
from dualfit.data.mapped_regression import mapped_regression
from dualfit.kernels.landmarks import Landmarks
from dualfit.kernels.model import Function
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.certificate import Certificate
from dualfit.solvers.kernel_ridge.certificate import NOTES
from dualfit.solvers.least_squares import Limits
from dualfit.solvers.ridge import solver as ridge


class LandmarkFit(NamedTuple):
    """The landmarks are in the order of the user's rows."""

    function: Function
    vectors: Matrix
    coefficients: Array  # a column for each target
    intercept: Array
    certificate: Certificate


def fit(
    rows: AnyRows, landmarks: Landmarks, lam: Array, centred: bool, limits: Limits, threads: int
) -> LandmarkFit:
    """The `tol` of the `limits` bounds the relative gap, which is the square of ridge's error."""
    data = mapped_regression(rows, landmarks, centred, threads)
    limits.budget.parts = len(lam)
    found = ridge.solve(data, lam, replace(limits, tol=math.sqrt(limits.tol)))
    found.require_finite()
    order = np.argsort(landmarks.numbers)
    coefficients = landmarks.coefficients(found.coef)[order]
    proof = replace(found.certificate(), note=NOTES[found.status], landmarks=len(order))
    function = landmarks.function(coefficients, order)
    return LandmarkFit(function, landmarks.vectors[order], coefficients, found.intercept, proof)
