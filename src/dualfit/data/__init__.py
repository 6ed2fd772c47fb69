"""The data matrix, dense or sparse, as the solvers see it."""
