"""On awkward tables, dual ≤ optimum ≤ primal = the model's own objective, or the fit warns.

DUALFIT_CASES sets the number of cases, and DUALFIT_FIRST_CASE the first seed.
"""

import os
from collections import Counter

import differential_kernel_ridge
import differential_squares
import differential_svm
import pytest

CASES = int(os.environ.get("DUALFIT_CASES", "150"))
FIRST = int(os.environ.get("DUALFIT_FIRST_CASE", "0"))
MOST_UNCONVERGED = 0.005
#: Each family's share of the cases.
FAMILIES = {differential_squares: 0.4, differential_svm: 0.4, differential_kernel_ridge: 0.2}


def test_no_fit_is_wrong_without_a_word():
    outcomes, failures = Counter(), []
    for family, share in FAMILIES.items():
        own = Counter()
        for seed in range(FIRST, FIRST + round(share * CASES)):
            try:
                own[family.check(seed)] += 1
            except AssertionError as error:
                failures.append(f"{family.__name__}.check({seed}): {error}")
        print(family.__name__, dict(own))
        outcomes += own
    if failures:
        pytest.fail("\n".join(failures))
    assert outcomes["converged"] >= 0.98 * CASES
    assert outcomes["unconverged"] <= MOST_UNCONVERGED * CASES + 1
