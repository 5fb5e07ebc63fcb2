"""These tests cover the compiled kernels and their cache."""
