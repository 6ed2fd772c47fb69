"""Cross-validation: the one search, and a path model for each family that it serves."""
