"""The solvers of each family of problems, and the one loop that runs their methods."""
