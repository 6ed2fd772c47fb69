"""Sequential minimal optimisation: the dual problem, solved in β."""
