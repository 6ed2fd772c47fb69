"""Kernel functions, and the kernel matrices that the solvers read."""
