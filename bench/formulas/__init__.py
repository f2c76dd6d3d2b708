"""Times formulas beside PyTorch and Numba, in one process that has all three."""
