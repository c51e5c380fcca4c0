"""Compiled loops: arrays in, arrays out. The only package that imports Numba.

Kernels allocate nothing and check no bounds. Callers pass checked input and all scratch space.
"""
