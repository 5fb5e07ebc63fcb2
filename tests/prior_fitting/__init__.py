"""These tests fit a prior from start to end, as `fit-prior` does."""
