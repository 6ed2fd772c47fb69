"""Why a solver stopped. Code decides on a status, and only a certificate puts it into words."""

import enum
from collections.abc import Iterable


class Status(enum.StrEnum):
    """The members are listed from the best outcome to the worst."""

    CONVERGED = "converged"
    NO_MARGIN = "no_margin"  # a ν machine is optimal at w = 0, which classifies nothing
    STALLED = "stalled"  # the precision of float64 allows no more progress
    STEP_LIMIT = "step_limit"
    TIME_LIMIT = "time_limit"
    UNKNOWN = "unknown"  # the model comes from a file that does not say

    @property
    def is_limit(self) -> bool:
        """Tell whether the user's own limit ended the fit, so that nothing else may be tried."""
        return self in (Status.STEP_LIMIT, Status.TIME_LIMIT)


_RANKS = {status: rank for rank, status in enumerate(Status)}


def worst(statuses: Iterable[Status]) -> Status:
    """Return the status of a fit that is made of several parts."""
    return max(statuses, key=_RANKS.__getitem__, default=Status.CONVERGED)
