"""Lines that LIBSVM's programs print, to the letter, since users' scripts parse them."""

from collections.abc import Iterator

import numpy as np

from dualfit.runtime.arrays import Array

AT_BOUND = 1 - 1e-9  # a multiplier's share of its bound, with room for rounding


def machine_lines(
    steps: int, equivalent: str, objective: float, rho: float, bound_shares: Array
) -> Iterator[str]:
    """Report one machine.

    `equivalent` names the parameter that gives the same machine in the other formulation, such as
    ν for C, and may be empty. `bound_shares` are the multipliers as shares of their bounds.
    """
    yield f"optimization finished, #iter = {steps}"
    if equivalent:
        yield equivalent
    yield f"obj = {objective:f}, rho = {rho:f}"
    yield f"nSV = {len(bound_shares)}, nBSV = {np.count_nonzero(bound_shares > AT_BOUND)}"


def error_model(sigma: float) -> list[str]:
    return [
        "Prob. model for test data: target value = predicted value + z,",
        f"z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma={sigma:g}",
    ]
