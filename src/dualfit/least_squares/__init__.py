"""Least squares and its penalised forms."""
