"""The rows that a kernel search shows to its scorer."""

from typing import Any

import numpy as np
from sklearn.utils import indexable

from dualfit.runtime.arrays import Matrix
from dualfit.runtime.cluster import is_lazy
from dualfit.runtime.extras import extra


def shown_to_scorer(given: Any, checked: Matrix, scoring: object) -> Any:
    """Return the table whose rows a scorer gets. A callable gets the user's, as in `GridSearchCV`.

    The rows of a Dask frame are shown as a pandas frame with the same columns.
    """
    if not (callable(scoring) and hasattr(given, "shape")):
        return checked
    if not is_lazy(given):
        return indexable(given)[0]
    if not hasattr(given, "columns"):
        return checked
    values = checked[np.arange(checked.shape[0])]
    return extra("pandas", "dask").DataFrame(values, columns=given.columns)
