"""These tests cover the `bayes` codec."""
