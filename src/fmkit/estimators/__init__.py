"""Thin scikit-learn shells over the solvers."""
