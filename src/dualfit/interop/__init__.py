"""Ways into and out of scikit-learn: its names, a patch of its modules, and its estimators."""
