"""Pictures of models. Each function draws on `ax`, or on a new figure, and returns its axes."""

from dualfit.plot.convergence import gap
from dualfit.plot.geometry import boundary
from dualfit.plot.outcomes import confusion, decisions, predictions
from dualfit.plot.paths import path, paths
from dualfit.plot.search import cv_curve, cv_map

__all__ = [
    "boundary",
    "confusion",
    "cv_curve",
    "cv_map",
    "decisions",
    "gap",
    "path",
    "paths",
    "predictions",
]
