"""Pictures of models. Each function draws on `ax`, or on a new figure, and returns its axes."""

from dualfit.plot.convergence import gap
from dualfit.plot.geometry import boundary, decisions, predictions
from dualfit.plot.paths import path, paths
from dualfit.plot.search import cv_curve, cv_map

__all__ = ["boundary", "cv_curve", "cv_map", "decisions", "gap", "path", "paths", "predictions"]
