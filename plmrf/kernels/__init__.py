"""Numba kernels. They take only arrays, release the GIL, and are always imported lazily."""
