"""scikit-learn estimators: validate, call a solver, store."""
