"""Support vector machines: one quadratic programme, its solver and its reductions."""
