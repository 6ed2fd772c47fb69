"""Cross-validation: folds, grids, scores and the one search."""
